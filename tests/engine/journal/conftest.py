import pytest

import mtc


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run():
    """Runs a workflow on the test's journal. Gives its result, and how many calls were restored."""

    def run(workflow, **options):
        with mtc.Engine(gpus=0, cpus=2, journal="run.journal", **options) as engine:
            result = workflow().result()
        return result, engine.report().restored

    return run
