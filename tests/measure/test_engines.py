"""What is measured of real runs."""

import json
import sys
import time

import numpy as np
import pytest

import mtc

ADD = "__global__ void add(const double* x, double* y) { *y = *x + 1; }"


@mtc.task
def nap(seconds, after=None):
    time.sleep(seconds)


@pytest.mark.parametrize("gpus", [0, pytest.param(1, marks=pytest.mark.gpu)])
def test_a_pipeline_of_kernels(gpus, tmp_path):
    add = mtc.kernel(ADD, block=1, out={"y": 1})
    with mtc.Engine(cpus=2, gpus=gpus, trace=tmp_path / "t.json") as engine:
        with mtc.stage("first"):
            first = add.map(np.zeros((500, 1)))
        with mtc.stage("second"):
            add.map(first).result()
    report = engine.report()
    assert (report.tasks, report.executions, report.unfinished) == (1000, 2000, 0)
    assert [stage["executions"] for stage in report.stages.values()] == [1000, 1000]
    assert report.graph["edges"] == [[0, 1]]
    assert sum(phase["wall"] for phase in report.phases.values()) == pytest.approx(report.wall)
    assert report.verification > 0
    assert report.phases["submit"]["work"] > 0 < report.phases["queue"]["work"]
    assert json.loads(report.to_json()) == report.to_dict()

    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    bundles = {event["args"]["bundle"]: event for event in events if event.get("cat") == "bundle"}
    calls = [event for event in events if event.get("cat") == "call"]
    assert calls
    for call in calls:
        bundle = bundles[call["args"]["bundle"]]
        assert bundle["ts"] - 1000 < call["ts"] < bundle["ts"] + bundle["dur"] + 1000


def test_python_tasks_and_the_script_get_their_own_time():
    with mtc.Engine(cpus=2, gpus=0) as engine:
        began = time.time()
        with mtc.stage("slow"):
            nap(0.1, after=nap(0.2)).result()
        time.sleep(0.2)
        nap(0).result()
        elapsed = time.time() - began
    report = engine.report()
    assert 0.5 <= report.wall <= elapsed + 0.1
    assert report.stages["slow"]["phases"]["kernel"]["wall"] >= 0.3
    assert report.phases["script"]["wall"] >= 0.2


def test_flows_are_shown_and_the_engines_own_steps_are_not():
    @mtc.task
    def pair():
        return 1, 2

    @mtc.flow
    def choose(value):
        return nap(0, after=value)

    with mtc.Engine(cpus=1, gpus=0) as engine:
        choose(pair()[0]).result()
    report = engine.report()
    assert list(report.by_task) == ["pair", "choose", "nap"]
    assert report.devices == {"cpu:0": 2, "driver": 1}
    assert (report.tasks, report.unfinished) == (3, 0)
    assert [0, 1] in report.graph["edges"]


def test_a_notebook_shows_bars_and_the_report():
    manager = pytest.importorskip("jupyter_client.manager")
    cell = (
        "import mtc, time\n"
        "with mtc.Engine(cpus=1, gpus=0, progress=True) as engine:\n"
        "    mtc.task(time.sleep).map([0.1] * 5)\n"
        "engine.report()"
    )
    kernel = manager.KernelManager(transport="ipc", ip=f"/tmp/mtc-kernel-{time.time_ns()}")
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel()
    client, shown = kernel.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute_interactive(cell, output_hook=shown.append, timeout=60)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    last = {message["msg_type"]: message["content"] for message in shown}
    assert "5/5" in last["update_display_data"]["data"]["text/html"]
    assert "5 calls in" in last["execute_result"]["data"]["text/html"]
    assert "stream" not in last
