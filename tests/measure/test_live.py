import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import zmq

from mtc.measure import live
from mtc.measure.dashboard import dashboard
from mtc.measure.text import plain
from mtc.model.records import Backlog
from tests.measure.scripted import EPOCH, Script, order


@pytest.fixture(autouse=True)
def own_directory(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        monkeypatch.setenv("MTC_LIVE_DIR", directory)
        yield


@pytest.fixture
def run():
    run = Script()
    share = run.submit("f", 100, at=0, piece=20)
    run.bundle([share], 0, 1, {"cpu:0": order([share], 0, kernel=1)})
    yield run
    run.recorder.close()


def test_a_viewer_learns_why_calls_wait(run):
    backlog = Backlog(unsettled=80, running=10, ready={"a free GPU": 30}, orders={"cpu:0": 2})
    run.tick(1.5)
    ((pid, path),) = live.running_engines()
    with ThreadPoolExecutor(1) as viewer:
        asked = viewer.submit(live.ask, path, 30)
        while not asked.done():
            run.recorder._next_turn = 0
            run.tick(2, backlog)
            time.sleep(0.01)
    status = asked.result()
    assert pid == status["pid"] == os.getpid()
    assert status["waiting"] == {"a free GPU": 30, "the results of other calls": 40}
    assert status["tasks"] == [
        {"name": "f", "calls": 100, "done": 20, "failed": 0, "cancelled": 0}
        | {"rate": 10, "seconds_left": 8}
    ]
    view = " ".join(plain(dashboard(status)).split())
    assert "30 for a free GPU" in view
    assert "cpu:0 working 50%" in view
    assert "cpu:1 idle 0%" in view


def test_the_backlog_is_not_counted_for_nobody(run):
    asked = []
    for turn in range(20):
        run.recorder.tick(EPOCH + 1 + turn, lambda: asked.append(True))
    assert live.running_engines()
    assert not asked


def test_a_viewer_that_never_reads_holds_nothing_up(run):
    run.tick(1)
    ((_, path),) = live.running_engines()
    with zmq.Context() as context, context.socket(zmq.DEALER) as viewer:
        viewer.linger, viewer.rcvhwm, viewer.sndhwm = 0, 1, 0
        viewer.connect(f"ipc://{path}")
        for _ in range(20_000):
            viewer.send(b"status")
        for turn in range(2, 1000):
            run.tick(turn)
        run.recorder.close()
    assert not path.exists()
    assert live.ask(path, 30) is None


def test_a_killed_engines_socket_is_cleared_away():
    stale = live.live_directory() / "99999999-0.mtc"
    stale.touch()
    assert live.running_engines() == []
    assert not stale.exists()


def test_a_folder_that_others_can_enter_is_not_used(run):
    live.live_directory().chmod(0o777)
    with pytest.warns(RuntimeWarning, match="MTC_LIVE_DIR"):
        run.tick(1)
    run.tick(2)
    assert os.listdir(os.environ["MTC_LIVE_DIR"]) == []


def test_a_small_terminal_shows_the_devices_in_trouble():
    device = {"state": "ready", "orders": 1, "utilisation": 1, "executions": 5, "outvoted": 0}
    devices = [device | {"name": f"n{number}/cuda:0"} for number in range(100)]
    devices[77] |= {"state": "quarantined", "utilisation": 0}
    counts = dict.fromkeys(["pid", "seconds", "calls", "done", "running", "failed"], 1)
    status = counts | {"script": "", "mismatches": 0, "waiting": {}, "tasks": []}
    view = plain(dashboard(status | {"devices": devices}, 24, "remark"), 80)
    assert len(view.splitlines()) <= 24
    assert "n77/cuda:0  quarantined" in view
