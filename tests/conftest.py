import functools
import os
import signal
import tempfile

import pytest

import mtc
from mtc.model.messages import Device
from mtc.node.discovery import find_gpus
from mtc.node.local import LocalNode, local_workers
from mtc.node.process import WorkerSpec

TEST_DEVICES = {
    "shuffling": "tests.shuffling:Shuffler",
    "small card": "tests.shuffling:SmallCard",
    "emulating": "tests.emulating:Emulator",
    "stand-in": "tests.cupy_stand_in:StandIn",
}
LIKE_GPUS = ("small card", "stand-in")
BACK_ENDS = ["cpu", "shuffling", pytest.param("cuda", marks=pytest.mark.gpu)]


@functools.cache
def has_gpu():
    return bool(find_gpus())


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, and the tests' scripts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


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
    if back_end in TEST_DEVICES:
        kind, prefix = ("gpu", "cuda") if back_end in LIKE_GPUS else ("cpu", "cpu")
        names = [f"{prefix}:{number}" for number in range(devices or 1)]
        specs = [WorkerSpec(Device(n, kind, back_end), TEST_DEVICES[back_end], 4) for n in names]
        if kind == "gpu":
            specs += local_workers(2, 0, None, "", False)
        return mtc.Engine(LocalNode(workers=specs), **options)
    if back_end == "cuda":
        return mtc.Engine(gpus=[0] * (devices or 1), cpus=2, **options)
    return mtc.Engine(gpus=0, cpus=devices or 2, **options)


def pytest_generate_tests(metafunc):
    """A test runs on each back end, unless it or its module says which."""
    chosen = any(
        mark.args[0] == "back_end" for mark in metafunc.definition.iter_markers("parametrize")
    )
    if "back_end" in metafunc.fixturenames and not chosen:
        back_ends = BACK_ENDS + getattr(metafunc.module, "MORE_BACK_ENDS", [])
        metafunc.parametrize("back_end", back_ends, indirect=True, scope="module")


@pytest.fixture(scope="module")
def back_end(request):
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
