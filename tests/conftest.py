import functools
import os
import tempfile

import pytest

import mtc
from mtc.node.discovery import find_gpus
from tests.shuffling import shuffling_node

BACK_ENDS = ["cpu", "shuffling", pytest.param("cuda", marks=pytest.mark.gpu)]


@functools.cache
def has_gpu():
    return bool(find_gpus())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_live_folder():
    """So that `mtc top` in a test sees only the tests' engines."""
    with tempfile.TemporaryDirectory(prefix="mtc-live-") as folder:
        os.environ["MTC_LIVE_DIR"] = folder
        yield


def new_engine(back_end, devices=None, **options):
    if back_end == "shuffling":
        return mtc.Engine(shuffling_node(devices or 1), **options)
    if back_end == "cuda":
        return mtc.Engine(gpus=[0] * (devices or 1), cpus=2, **options)
    return mtc.Engine(gpus=0, cpus=devices or 2, **options)


@pytest.fixture(scope="module", params=BACK_ENDS)
def back_end(request):
    """The contract suite runs once for each of these."""
    if request.param == "cuda" and not has_gpu():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def make_engine(back_end):
    """`with make_engine(devices=2, faults=...) as engine:` for tests that need their own."""
    return functools.partial(new_engine, back_end)


def _shared(back_end):
    engine = new_engine(back_end).start()
    yield engine
    engine.close(cancel=True)


@pytest.fixture(scope="module")
def module_engine(back_end):
    yield from _shared(back_end)


@pytest.fixture(scope="module")
def module_cpu_engine():
    yield from _shared("cpu")


@pytest.fixture
def engine(module_engine):
    """An engine on each back end. A module's tests share it, so its report covers them all."""
    with module_engine.active():
        yield module_engine


@pytest.fixture
def cpu_engine(module_cpu_engine):
    """Two CPU workers, shared likewise, for tests that don't depend on the back end."""
    with module_cpu_engine.active():
        yield module_cpu_engine
