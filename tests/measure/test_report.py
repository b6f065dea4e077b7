import dataclasses
import json
import pickle
import threading

import numpy as np
import pytest

from mtc.measure import ledger, path, timeline, units
from mtc.measure.histograms import Histograms
from mtc.measure.text import plain
from mtc.model.messages import Device
from mtc.model.records import Outvoted, Quarantined, Settlement
from tests.measure.scripted import CPUS, EPOCH, GPU, Script, order, topics, walls


def verified_run():
    run = Script(CPUS[:3])
    share = run.submit("f", 100, at=0, stage="first")
    timings = {
        "cpu:0": order([share], 0, kernel=1, check=0.25, injected=3),
        "cpu:1": order([share], 0, kernel=1, check=0.25, replica=1),
    }
    run.bundle([share], 0, 2, timings, settle=False, mismatches=3, reruns=6)
    run.record(Outvoted("cpu:0", 3), Quarantined("cpu:0", "it was outvoted 3 times"))
    for outcome, count in {"committed": 90, "failed": 4, "restored": 5}.items():
        run.record(Settlement(share.label, outcome, count, EPOCH + 2))
    run.recorder.spent("schedule", 0.5)
    return run


def test_the_counts():
    report = verified_run().report()
    assert (report.tasks, report.failed, report.restored, report.unfinished) == (100, 4, 5, 1)
    assert (report.executions, report.launches) == (200, 2)
    assert (report.injected, report.mismatches, report.reruns) == (3, 3, 6)
    assert report.quarantined == ["cpu:0"]
    assert report.devices == {"cpu:0": 100, "cpu:1": 100}
    assert list(report.stages) == ["first"]
    assert report.overhead_per_call == pytest.approx(0.01)
    assert report.verification == pytest.approx(0.6)
    use = report.device_use["cpu:0"]
    assert (use["utilisation"], use["active"], use["outvoted"]) == (0.5, 0.625, 3)


def test_medians_and_tails_count_calls_not_bundles():
    run = Script()
    run.round_trip("f", at=0, kernel=980 * 20e-6, count=980)
    for turn in range(20):
        run.round_trip("f", at=1 + turn, kernel=0.5)
    kernel = run.report().by_task["f"]["phases"]["kernel"]
    assert kernel["median"] == pytest.approx(20e-6, rel=0.02)
    assert kernel["p99"] == pytest.approx(0.5, rel=0.01)


def test_calls_shorter_than_the_clocks_step():
    run = Script()
    run.round_trip("f", at=0, kernel=1000 * 30e-9, count=1000)
    assert run.report().phases["kernel"]["median"] == pytest.approx(30e-9, rel=0.01)


def test_quantiles_agree_with_numpy():
    values = np.random.default_rng(0).lognormal(-8, 3, (3, 20_000))
    histograms = Histograms()
    for piece in np.split(values, 10, axis=1):
        histograms.add(np.arange(3).repeat(piece.shape[1]), piece.ravel(), np.ones(piece.size))
    for share in (0.5, 0.99):
        expected = {0: np.quantile(values[[0, 2]], share), 1: np.quantile(values[1], share)}
        assert histograms.quantiles(np.array([0, 1, 0]), share) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("skew", [-30, 30])
def test_a_node_with_a_wrong_clock_is_put_right(skew):
    run = Script([Device("n1/cpu:0", "cpu", "a core", node="n1")])
    for at in (0, 2):
        share = run.submit("f", 1, at)
        run.bundle([share], at, at + 2, {"n1/cpu:0": order([share], at + 0.5 + skew, kernel=1.5)})
    assert walls(run.report().phases) == {"start": 0.5, "queue": 0.5, "kernel": 3}


@pytest.mark.parametrize("make", [Script, verified_run])
def test_every_form(make, tmp_path):
    report = make().report()
    for name in ("r.json", "r.HTML", "r.txt"):
        report.save(tmp_path / name)
    assert json.loads((tmp_path / "r.json").read_text()) == report.to_dict()
    assert (tmp_path / "r.txt").read_text() == f"{report}\n"
    assert pickle.loads(pickle.dumps(report)) == report
    for form in (str(report), report._repr_html_(), (tmp_path / "r.HTML").read_text()):
        assert report.verdict in form.replace("&#39;", "'")


def test_the_text_gives_the_run_then_the_tasks_and_ends_with_advice():
    text = str(verified_run().report())
    assert text.startswith("100 calls in 2 s (49.5/s), with 10 ms of overhead per call")
    headings = ["\nDevice", "\nPhase", "\nTask", "\nStage", "\nCritical path", "is the limit"]
    assert sorted(headings, key=text.index) == headings
    assert text.endswith("Verification took 60% of the devices' work and caught 3 mismatches.")


def test_the_text_fits_a_narrow_terminal():
    run = Script()
    run.round_trip("simulate_paths", at=0, count=7)
    narrow = plain(run.report(), width=80)
    assert narrow.count("\nsimulate_paths ") == 3
    assert "…" not in narrow


def test_names_stay_text_in_a_terminal():
    run = Script()
    run.round_trip("[red]x[/nope]", at=0, stage="\x1b[2Jgone :smile:")
    text = str(run.report())
    assert "[red]x[/nope]" in text
    assert "\\x1b[2Jgone :smile:" in text
    assert "\x1b" not in text


def test_a_bad_place_to_save_is_explained(tmp_path):
    report = Script().report()
    with pytest.raises(ValueError, match=r"\.html, \.json"):
        report.save(tmp_path / "report.pdf")
    with pytest.raises(FileNotFoundError, match="no such folder"):
        report.save(tmp_path / "missing" / "report.html")


def test_a_report_is_a_snapshot():
    run = Script()
    run.round_trip("f", at=0)
    report = run.report()
    page = report.to_html()
    run.round_trip("g", at=1, device="cpu:1")
    run.recorder.close()
    assert run.report().tasks == 2
    assert report.to_html() == page


def test_reports_may_be_taken_while_records_arrive():
    run = Script()
    engine = threading.Thread(target=lambda: [run.round_trip("f", at) for at in range(3000)])
    engine.start()
    while engine.is_alive():
        report = run.report()
        assert report.tasks - report.executions in (0, 1)
    assert run.report().executions == 3000


def test_memory_stays_level_with_endless_bundles_and_stages(monkeypatch):
    monkeypatch.setattr(ledger, "LABEL_LIMIT", 20)
    monkeypatch.setattr(path, "_RECENT", 16)
    monkeypatch.setattr(timeline, "LIMIT", 200)
    run = Script()
    sizes = []
    for turn in range(8000):
        run.round_trip(f"task {turn % 50}", at=turn / 100, stage=f"stage {turn}")
        if turn % 2000 == 1999:
            report = run.report()
            sizes.append(objects_under(run.recorder._ledger))
    assert max(sizes) < 10_000
    assert sizes[-1] < 1.5 * sizes[0]
    assert len(report.timeline.spans) < 210
    assert report.timeline.spans[:, timeline.CALLS].sum() == 2 * 8000
    assert sum(stage["tasks"] for stage in report.stages.values()) == 8000
    assert report.stages[ledger.OTHER_STAGES]["tasks"] == 8000 - 20
    assert report.phases["kernel"]["wall"] == pytest.approx(8, rel=1e-3)
    assert report.round_trips == 8000


def objects_under(root):
    seen, unvisited = set(), [root]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            unvisited += value.values()
        elif isinstance(value, list | tuple | set):
            unvisited += value
        elif dataclasses.is_dataclass(value):
            unvisited += [getattr(value, field.name) for field in dataclasses.fields(value)]
        else:
            unvisited += getattr(value, "__dict__", {}).values()
    return len(seen)


@pytest.mark.parametrize(
    ("phase", "verdict", "topic"),
    [
        ("compile", "Starting up", "start"),
        ("transfer", "Copies", "transfer"),
        ("launch", "The engine", "short calls"),
    ],
)
def test_advice_names_the_largest_phase(phase, verdict, topic):
    run = Script([GPU])
    share = run.submit("f", 5000, at=0)
    run.bundle([share], 0, 10, {"cuda:0": order([share], 0, kernel=1, **{phase: 9})})
    report = run.report()
    assert report.verdict.startswith(verdict)
    assert "90%" in report.verdict
    assert list(topics(report)) == [topic]


def test_advice_on_waiting_for_each_result():
    run = Script()
    for turn in range(50):
        run.round_trip("f", at=turn * 0.0021, kernel=0.0001)
    assert "50 round trips" in topics(run.report())["round trips"]


@pytest.mark.parametrize(
    ("devices", "fill", "expected"),
    [([GPU], 1.0, []), ([GPU], 0.1, ["gpu not full"]), (CPUS, 1.0, ["no gpu", "idle devices"])],
)
def test_advice_on_unused_hardware(devices, fill, expected):
    run = Script(devices)
    share = run.submit("f", 1, at=0)
    run.bundle([share], 0, 1, {devices[0].name: order([share], 0, kernel=1, fill=fill)})
    assert list(topics(run.report())) == expected


def test_the_report_says_where_checks_and_fusion_fell_short():
    run = Script([GPU])
    share = run.submit("count", 7, at=0, unfusable="it launches kernels", stateful=True)
    timings = {"cuda:0": order([share], 0, kernel=1)}
    run.bundle([share], 0, 1, timings, places=("cuda:0", "cuda:0"), mismatches=1)
    advice = topics(run.report())
    assert advice["unfused"].endswith("it launches kernels.")
    assert "7 calls were in one place" in advice["one place"]
    assert advice["unverified"].startswith("count ran once, unverified")
    assert "no faults injected" in advice["mismatches"]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(4e-8, "40 ns"), (0.0009996, "1 ms"), (1.234, "1.23 s"), (179.9, "2 min 59 s")],
)
def test_durations(seconds, text):
    assert units.duration(seconds) == text
