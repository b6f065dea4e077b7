import json
import os
import subprocess
import sys
import tempfile

import pytest

from tests.cli.running import mtc

WORKFLOW = """
import sys, time, mtc

@mtc.task
def nap(seconds):
    time.sleep(seconds)

engine = mtc.Engine(cpus=1, gpus=0)
engine.start()
nap(0).result()
naps = nap.map([1000] * 10)
later = mtc.task(str).map(naps)
print("running", flush=True)
sys.stdin.read()
engine.close(cancel=True)
"""


@pytest.fixture(autouse=True)
def directory(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        monkeypatch.setenv("MTC_LIVE_DIR", directory)
        yield directory


def test_a_running_engine_is_found_and_says_why_calls_wait(directory):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKFLOW], **pipes) as workflow:
        assert workflow.stdout.readline() == b"running\n"
        status = json.loads(mtc("top", "--json").stdout)
        view = mtc("top", workflow.pid).stdout
    assert (status["pid"], status["calls"], status["done"]) == (workflow.pid, 21, 1)
    assert status["running"] + sum(status["waiting"].values()) == 20
    assert status["waiting"]["the results of other calls"] > 0
    assert "1 of 21 calls done" in view
    assert "for a free CPU core" in view
    assert os.listdir(directory) == []


def test_no_engine():
    done = mtc("top")
    assert done.returncode == 2
    assert "No engine of yours is running" in done.stderr
