"""Random graphs, completion orders and faults, against a serial run."""

from concurrent.futures import CancelledError

from hypothesis import given, settings
from hypothesis import strategies as st

import mtc
from mtc.model.indexing import ints
from mtc.scheduler.events import Cancel, Dropped
from tests.scheduler.simulation import CRASHES, RAISES, Call, Simulation, serial, stored_rows, task

TASKS = [
    task("checked", verify=True),
    task("also checked", verify=True),
    task("plain"),
    task("urgent", priority=1),
    task("retried", retries=1, verify=True),
]
seeded = settings(max_examples=150, deadline=None, derandomize=True)


@st.composite
def graphs(draw):
    rng = draw(st.randoms(use_true_random=True))
    tasks = draw(st.lists(st.sampled_from(TASKS), min_size=1, max_size=3))
    reach = draw(st.sampled_from([1, 3, 1000]))
    linked = draw(st.sampled_from([0.0, 0.5, 1.0]))
    calls = []
    for number in range(draw(st.integers(1, 150))):
        producers = [
            max(number - rng.randint(1, reach), -1) if rng.random() < linked else -1 for _ in "lr"
        ]
        calls.append(Call(rng.choice(tasks), 100 + number, *producers))
    for salt in draw(st.lists(st.sampled_from([RAISES, CRASHES]), max_size=3)):
        at = rng.randrange(len(calls))
        calls[at] = calls[at]._replace(salt=salt)
    return calls


def play(simulation, calls):
    """Submit in pieces between replies, dropping futures once their consumers are in."""
    rng = simulation.random
    last_use = {call: call for call in range(len(calls))}
    last_use |= {p: number for number, call in enumerate(calls) for p in call[2:] if p >= 0}
    held = {call for call in range(len(calls)) if rng.random() < 0.3} | {len(calls) - 1}
    while (start := simulation.count) < len(calls):
        stop = min(start + rng.choice([1, 10, 200]), len(calls))
        dropped = [
            call for call, use in last_use.items() if start <= use < stop and call not in held
        ]
        simulation.submit(calls[start:stop], dropped)
        for _ in range(rng.randint(0, 3)):
            simulation.answer_any()
    return held


def assert_nothing_is_left(simulation, held):
    simulation.step(Dropped(ints(sorted(held))))
    graph = simulation.scheduler.graph
    assert (graph.unsettled, graph.nbytes, graph.entries) == (0, 0, {})
    assert stored_rows(simulation.scheduler.store) == 0
    assert not any(simulation.scheduler.backlog().orders.values())


@seeded
@given(
    graphs(),
    st.integers(1, 4),
    st.integers(0, 99),
    st.sampled_from([0, 0.05]),
    st.sampled_from([0, 0.1]),
)
def test_results_equal_a_serial_run(calls, devices, seed, flips, losses):
    simulation = Simulation(["core"] * devices, seed, flips, losses)
    held = play(simulation, calls)
    simulation.finish_in_any_order()
    expected = serial(calls)
    own_errors = {RAISES: ValueError, CRASHES: mtc.DeviceFault}
    for call in held:
        outcome = simulation.outcome(call)
        if expected[call] is not None:
            assert outcome == expected[call]
        elif any(p >= 0 and expected[p] is None for p in calls[call][2:]):
            assert isinstance(outcome, mtc.DependencyFailed)
            assert type(outcome.__cause__) in own_errors.values()
        else:
            assert type(outcome) is own_errors[calls[call].salt]
    assert_nothing_is_left(simulation, held)


@seeded
@given(graphs(), st.integers(1, 3), st.integers(0, 99))
def test_cancelling_changes_no_other_result(calls, devices, seed):
    simulation = Simulation(["core"] * devices, seed, flips=0.05)
    held = play(simulation, calls)
    simulation.step(Cancel(ints([call for call in held if simulation.random.random() < 0.3])))
    simulation.finish_in_any_order()
    cancelled = {call for call in held if isinstance(simulation.outcome(call), CancelledError)}
    expected = serial(
        [c._replace(salt=RAISES) if n in cancelled else c for n, c in enumerate(calls)]
    )
    for call in held:
        outcome = simulation.outcome(call)
        assert (None if isinstance(outcome, BaseException) else outcome) == expected[call]
    assert_nothing_is_left(simulation, held)
