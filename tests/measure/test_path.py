"""The wall time goes to the phases and tasks that the run really waited for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtc.measure import path
from mtc.model.messages import Crashed
from mtc.model.records import Settlement
from tests.measure.scripted import CPUS, EPOCH, GPU, Script, order, walls


def test_each_phase_of_one_bundle():
    run = Script()
    share = run.submit("f", 10_000, at=1, sealed=1.1)
    timing = order([share], 1.6, compile=0.4, transfer=0.3, launch=0.2, kernel=2, check=0.1)
    run.bundle([share], 1.1, 4.65, {"cpu:0": timing})
    report = run.report()
    assert report.wall == pytest.approx(3.65)
    assert walls(report.phases) == {
        "submit": 0.1,
        "start": 0.5,
        "compile": 0.4,
        "transfer": 0.3,
        "launch": 0.2,
        "kernel": 2,
        "check": 0.1,
        "return": 0.05,
    }


def test_a_script_that_waits_and_then_thinks():
    run = Script()
    run.round_trip("first", at=0, kernel=1)
    run.round_trip("second", at=3.002, kernel=0.5)
    report = run.report()
    assert walls(report.phases)["script"] == 2
    assert walls(report.phases)["kernel"] == 1.5
    assert [node["task"] for node in report.critical_path] == ["first", "second"]
    assert report.round_trips == 2


def test_the_short_side_of_a_diamond_is_off_the_path():
    run = Script(CPUS)
    top, slow, quick, join = (run.submit(name, 1, at=0) for name in ("top", "slow", "quick", "end"))
    first = run.bundle([top], 0, 1, {"cpu:0": order([top], 0, kernel=1)})
    side = run.bundle([quick], 1, 2, {"cpu:0": order([quick], 1, kernel=1)}, needs={first})
    long = run.bundle([slow], 1, 6, {"cpu:1": order([slow], 1, kernel=5)}, needs={first})
    run.bundle([join], 6, 7, {"cpu:0": order([join], 6, kernel=1)}, needs={side, long})
    report = run.report()
    assert {node["task"]: node["wall"] for node in report.critical_path} == pytest.approx(
        {"top": 1, "slow": 5, "end": 1}
    )
    assert report.by_task["quick"]["wall"] == 0
    assert report.by_task["quick"]["running"] == 1


def test_waiting_behind_another_order_is_that_orders_time():
    run = Script()
    share = run.submit("f", 30, at=0, piece=10)
    for turn in range(3):
        run.bundle([share], 0, turn + 1.01, {"cpu:0": order([share], turn, kernel=1)})
    assert walls(run.report().phases) == {"kernel": 3, "return": 0.01}


def test_an_order_whose_bundle_came_back_late_still_counts_as_work():
    run = Script(CPUS)
    share = run.submit("f", 3, at=0, piece=1)
    run.bundle([share], 0, 2, {"cpu:0": order([share], 1, kernel=1)})
    held_up = {"cpu:0": order([share], 0, kernel=1), "cpu:1": order([share], 0, kernel=2.5)}
    run.bundle([share], 0, 2.5, held_up)
    run.bundle([share], 0, 3, {"cpu:0": order([share], 2, kernel=1)})
    report = run.report()
    assert walls(report.phases) == {"kernel": 3}
    assert report.device_use["cpu:0"]["active"] == pytest.approx(1)


def test_launches_hidden_behind_the_previous_kernel_take_no_wall_time():
    run = Script([GPU])
    share = run.submit("f", 20, at=0, piece=10)
    run.bundle([share], 0, 1.5, {"cuda:0": order([share], 0, launch=0.5, kernel=1)})
    run.bundle([share], 0, 2.5, {"cuda:0": order([share], 1, launch=0.5, kernel=1)})
    report = run.report()
    assert walls(report.phases) == {"launch": 0.5, "kernel": 2}
    assert report.phases["launch"]["work"] == 1


def test_a_script_that_the_devices_outrun_is_the_limit():
    """Each reply is seen only when the script hands over its next batch."""
    run = Script()
    previous = None
    for turn in range(100):
        now = turn * 0.01
        share = run.submit("f", 4000, at=now + 0.0005, sealed=now + 0.01)
        if previous:
            timing = order([previous], now + 0.001, kernel=0.001)
            run.bundle([previous], now + 0.0002, now + 0.0101, {"cpu:0": timing})
        previous = share
    report = run.report()
    assert report.phases["submit"]["share"] > 0.9
    assert report.verdict.startswith("The engine is the limit")


def test_a_slow_script_is_not_blamed_on_the_calls_that_it_makes():
    run = Script()
    for turn in range(100):
        run.submit("f", 2, at=turn * 0.021, sealed=turn * 0.021 + 0.02)
    assert run.report().phases["script"]["share"] > 0.95


def test_capturing_a_maps_columns_is_not_the_scripts_time():
    run = Script()
    run.round_trip("f", at=0, kernel=0.998)
    run.recorder.spent("submit", 2)
    run.round_trip("f", at=4)
    phases = walls(run.report().phases)
    assert (phases["script"], phases["submit"]) == (1, 2)


def test_tasks_in_one_bundle_share_its_kernel_time_by_their_own():
    run = Script()
    shares = [run.submit("heavy", 1, at=0, stage="a"), run.submit("light", 9, at=0, stage="b")]
    timing = order(shares, 0, weights=[3, 1], kernel=4, launch=1)
    run.bundle(shares, 0, 5, {"cpu:0": timing})
    stages = run.report().stages
    assert walls(stages["a"]["phases"]) == {"kernel": 3, "launch": 0.1}
    assert walls(stages["b"]["phases"]) == {"kernel": 1, "launch": 0.9}


def test_crashed_and_cancelled_work_is_lost_time():
    run = Script()
    share = run.submit("f", 2, at=0)
    run.record(Crashed("cpu:0", "was ended by SIGSEGV"))
    run.bundle([share], 0, 2, {}, settle=False)
    run.record(Settlement(share.label, "cancelled", 2, EPOCH + 3))
    report = run.report()
    assert walls(report.phases) == {"lost": 3}
    assert (report.restarts, report.cancelled, report.unfinished) == (1, 2, 0)


def test_a_long_chain_survives_beside_many_short_bundles(monkeypatch):
    monkeypatch.setattr(path, "_RECENT", 16)
    run = Script()
    link = run.submit("long", 3, at=0, piece=1)
    short = run.submit("short", 3000, at=0, piece=1)
    for turn in range(3):
        for at in (turn * 10 + step / 100 for step in range(990)):
            run.bundle([short], at, at + 0.009, {"cpu:1": order([short], at, kernel=0.001)})
        timing = order([link], turn * 10, kernel=10)
        run.bundle([link], turn * 10, turn * 10 + 10, {"cpu:0": timing})
    assert run.report().by_task["long"]["phases"]["kernel"]["wall"] == pytest.approx(30)


moments = st.floats(0, 1)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), moments, moments, moments), min_size=1, max_size=120))
def test_the_parts_always_add_up_even_when_history_is_forgotten(bundles):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(path, "_RECENT", 2)
        patch.setattr(path, "_CHECKPOINTS", 2)
        run = Script(CPUS)
        run.submit("first", 1, at=0)
        now = 0.0
        for device, gap, age, busy in bundles:
            now += gap
            cut = now * (1 - age)
            share = run.submit(f"task {device}", 1, at=cut, stage=f"stage {int(gap * 3)}")
            timing = order([share], cut, kernel=(now - cut) * busy)
            run.bundle([share], cut, now, {f"cpu:{device}": timing})
        report = run.report()
    assert report.wall == pytest.approx(now, abs=1e-4)
    for parts in (report.phases.values(), report.by_task.values(), report.stages.values()):
        assert sum(part["wall"] for part in parts) == pytest.approx(report.wall)
        assert all(part["wall"] >= 0 for part in parts)
    assert sum(node["wall"] for node in report.critical_path) == pytest.approx(report.wall)
