"""How work is cut and placed, in virtual time."""

import numpy as np
import pytest

import mtc
from mtc.model.indexing import ints
from mtc.model.messages import Draining, Unusable
from mtc.model.records import Quarantined
from mtc.scheduler.graph import Calls
from tests.scheduler.simulation import Call, Simulation, serial, task

PLAIN, CHECKED = task("plain"), task("checked", verify=True)


def independent(count, kind=PLAIN):
    return [Call(kind, 100 + n, -1, -1) for n in range(count)]


def chains(width, steps, kind=PLAIN):
    return [Call(kind, 100, max(n - width, -1), -1) for n in range(width * steps)]


def sizes(simulation):
    return [sum(map(len, order.batches)) for order in simulation.orders]


def run(calls, devices, **options):
    simulation = Simulation(devices, **options)
    simulation.submit(calls)
    simulation.finish_in_time_order()
    assert simulation.scheduler.graph.unsettled == 0
    return simulation


def quarantined(simulation):
    return [record.device for record in simulation.records if isinstance(record, Quarantined)]


def test_bundles_start_small_and_grow_to_the_target_time():
    found = sizes(run(independent(20_000), ["core"]))
    assert found[0] == 1
    assert max(found) == pytest.approx(0.02 / 1e-5, rel=0.01)


def test_new_kernels_along_a_chain_are_compiled_one_for_each_core():
    kernels = [task(str(n), verify=True)._replace(family="kernel") for n in range(7)]
    calls = [Call(kind, 100, at - 1, -1) for at, kind in enumerate([*kernels, PLAIN, *kernels])]
    rounds = [[t.name for t in order.upcoming] for order in run(calls, ["core"] * 4).orders]
    assert [names for names in rounds if names] == [["0", "1", "2", "3"], ["4", "5", "6"]]


def test_a_chain_goes_out_in_few_bundles():
    assert len(run(chains(1, 10_000), ["core"] * 2).orders) < 15


def test_independent_chains_spread_over_the_devices():
    simulation = run(chains(4, 500), ["core"] * 4, seconds=lambda *_: 1e-3)
    assert simulation.now < 1.2 * 0.5


def test_the_consumers_of_one_producer_spread_over_the_devices():
    calls = [Call(PLAIN, 100, -1 if n % 101 == 0 else n - n % 101, -1) for n in range(101)]
    assert run(calls, ["core"] * 4, seconds=lambda *_: 1e-3).now < 0.035


def test_consumers_in_another_lane_run_before_more_producers():
    calls = independent(200) + [Call(CHECKED, 100, n, -1) for n in range(200)]
    simulation = run(calls, ["core"], seconds=lambda *_: 0.02)
    assert [order.batches[0].task.name for order in simulation.orders[:20]].count("checked") >= 8


def test_unlike_devices_get_work_in_proportion_to_their_speed():
    speeds = {"fast": 1e-4, "slow": 9e-4}
    simulation = run(independent(10_000), ["fast", "slow"], seconds=lambda model, _: speeds[model])
    assert simulation.executions["d0"] == pytest.approx(9000, rel=0.02)
    assert simulation.now < 1.03 * 0.9


def test_replicas_go_to_two_devices_of_one_model():
    simulation = run(independent(3000, CHECKED), ["a", "b", "a", "b"])
    pairs = {
        tuple(sorted(record.places)) for record in simulation.records if hasattr(record, "places")
    }
    assert pairs == {("d0", "d2"), ("d1", "d3")}


@pytest.mark.parametrize("stuck", ["d0", "d1", "d2"])
def test_only_the_stuck_device_is_quarantined(stuck):
    calls = independent(300, CHECKED) + chains(3, 100, CHECKED)
    simulation = run(calls, ["core"] * 3, stuck=stuck, seconds=lambda *_: 1e-3)
    assert [simulation.outcome(call) for call in range(len(calls))] == serial(calls)
    assert quarantined(simulation) == [stuck]


@pytest.mark.parametrize("devices", [2, 3, 16])
@pytest.mark.parametrize("flips", [0.002, 0.2])
def test_faults_spread_evenly_quarantine_nobody(devices, flips):
    assert quarantined(run(independent(3000, CHECKED), ["core"] * devices, flips=flips)) == []


def test_a_faulty_chain_costs_work_in_proportion_to_its_length():
    simulation = run(chains(1, 2000, CHECKED), ["core"] * 2, flips=0.05)
    assert sum(simulation.executions.values()) < 12 * 2000


def test_a_draining_device_finishes_its_orders_and_gets_no_more():
    simulation = Simulation(["core"] * 2)
    simulation.submit(independent(1000))
    simulation.step(Draining("d0"))
    simulation.finish_in_time_order()
    assert simulation.executions == {"d0": 1, "d1": 999}


def test_pending_calls_fail_promptly_when_no_device_is_left():
    simulation = Simulation(["core"] * 2)
    simulation.submit(chains(2, 10, CHECKED))
    simulation.step(*(Unusable(name, mtc.SiteError("gone")) for name in ("d0", "d1")))
    assert simulation.scheduler.graph.unsettled == 0
    assert isinstance(simulation.outcome(19).__cause__, mtc.SiteError)


def test_pages_keep_live_entries_through_retiring_and_growth():
    calls, live = Calls(), ints([5, 70_000, 199_999])
    calls.reserve(200_000)
    calls.waiting[:200_000] = 7
    calls.retire(np.setdiff1d(np.arange(200_000), live))
    calls.reserve(50_000_000)
    assert calls.waiting[live].tolist() == [7, 7, 7]
    assert np.count_nonzero(calls.waiting[:200_000]) < 50_000
