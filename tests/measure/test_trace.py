import itertools
import json
from collections import defaultdict

import pytest

from mtc.measure import trace
from mtc.model.messages import Crashed, Device
from tests.measure.scripted import GPU, Script, order


def written(run, path):
    run.recorder.close()
    return json.loads(path.read_text())


def of_kind(document, category):
    return [event for event in document["traceEvents"] if event.get("cat") == category]


def test_calls_appear_on_their_device_at_their_times(tmp_path):
    run = Script(trace=tmp_path / "t.json")
    first = run.round_trip('say "hi"', at=1, kernel=0.3, count=3, stage="s", device="cpu:1")
    run.round_trip("next", at=2, needs={first})
    run.record(Crashed("cpu:1", "was ended by SIGSEGV"))
    document = written(run, tmp_path / "t.json")
    events = document["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    calls = [event for event in of_kind(document, "call") if event["name"] == 'say "hi"']
    assert [call["ts"] for call in calls] == pytest.approx([1.001e6, 1.101e6, 1.201e6], abs=1)
    assert [call["dur"] for call in calls] == pytest.approx([1e5] * 3, abs=1)
    assert {(names[call["pid"]], call["args"]["stage"]) for call in calls} == {("cpu:1", "s")}
    assert [event["ph"] for event in of_kind(document, "needs")] == ["s", "f"]
    assert [event["name"] for event in of_kind(document, "event")] == [
        "worker was ended by SIGSEGV"
    ]


def test_slices_on_one_thread_never_overlap(tmp_path):
    run = Script([GPU], trace=tmp_path / "t.json")
    for turn in range(20):
        share = run.submit("f", 4, at=turn / 10)
        run.bundle(
            [share], turn / 10, turn / 10 + 1, {"cuda:0": order([share], turn / 10, kernel=1)}
        )
    threads = defaultdict(list)
    for event in written(run, tmp_path / "t.json")["traceEvents"]:
        if event["ph"] == "X":
            threads[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    pairs = [pair for spans in threads.values() for pair in itertools.pairwise(sorted(spans))]
    assert pairs
    assert all(earlier[1] <= later[0] + 1e-6 for earlier, later in pairs)


def test_another_nodes_calls_lie_inside_their_bundle(tmp_path):
    run = Script([Device("n1/cpu:0", "cpu", "a core", node="n1")], trace=tmp_path / "t.json")
    share = run.submit("f", 1, at=0)
    run.bundle([share], 0, 2, {"n1/cpu:0": order([share], 3600, kernel=1)})
    (call,) = of_kind(written(run, tmp_path / "t.json"), "call")
    assert call["ts"] == pytest.approx(1e6, abs=1)


def test_a_long_run_is_thinned_evenly_and_keeps_its_long_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "EVENT_LIMIT", 1000)
    run = Script(trace=tmp_path / "t.json")
    run.round_trip("long", at=0, kernel=100)
    for turn in range(4000):
        run.round_trip("short", at=101 + turn)
    document = written(run, tmp_path / "t.json")
    calls = of_kind(document, "call")
    assert len(document["traceEvents"]) <= 1000
    assert document["mtc"]["records_kept"] < document["mtc"]["records"] == 8002
    assert calls[0]["name"] == "long"
    assert 0.3 < sum(call["ts"] < 2100e6 for call in calls) / len(calls) < 0.7


def test_a_trace_that_cant_be_written_is_refused_before_the_run(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"the trace .* no such folder"):
        Script(trace=tmp_path / "missing" / "t.json")
    with pytest.raises(IsADirectoryError):
        Script(trace=tmp_path)


def test_the_file_stays_put_when_the_script_changes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Script(trace="t.json")
    monkeypatch.chdir("/")
    assert written(run, tmp_path / "t.json")["mtc"]["records"] == 0
