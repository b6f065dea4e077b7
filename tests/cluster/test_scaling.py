"""The policy for jobs, on a virtual clock."""

import pytest

from mtc.cluster.scaling import STRIKES, Drain, Release, Scaler, Submit, Trouble
from mtc.cluster.site import Site
from mtc.model.records import Backlog


class Run:
    """A scaler, with a batch system that accepts every job."""

    def __init__(self, **keys):
        usual = {"scheduler": "slurm", "walltime": "1h", "cpus_per_node": 4, "max_jobs": 8}
        self.scaler = Scaler(Site(**usual | keys))
        self.now = 0.0
        self.submitted = 0

    def step(self, calls=0, each=1.0, busy=(), after=0.0):
        self.now += after
        backlog = Backlog()
        if calls:
            backlog = Backlog(
                calls, 0, {"a core": calls}, {"cpu": calls * each}, frozenset({"cpu"})
            )
        actions = self.scaler.step(backlog, busy, self.now)
        for action in actions:
            if isinstance(action, Submit):
                self.submitted += 1
                self.scaler.accepted(action.job, f"10{action.job}")
        return actions

    def join(self, job, node="n", age=0.0, answers=None):
        self.scaler.joined(job, node, {"cpu": 4}, age, self.now)
        if answers is not None:
            self.scaler.ordered(job, False, self.now)
            self.scaler.answered(job, answers, self.now)

    @classmethod
    def at_work(cls, answers=0.1, **keys):
        run = cls(**keys)
        assert run.step(calls=1) == [Submit(1)]
        run.join(1, answers=answers)
        assert run.step(busy=[1]) == []
        return run


def fatal(actions):
    return [action.message for action in actions if isinstance(action, Trouble) and action.fatal]


def test_nothing_is_submitted_without_work_and_one_job_until_something_is_known():
    run = Run()
    assert run.step(after=100) == []
    assert run.step(calls=10**6) == [Submit(1)]
    assert run.step(calls=10**6, after=3600) == []


@pytest.mark.parametrize(
    ("calls", "each", "jobs"), [(10**6, 1e-6, 1), (1000, 0.1, 3), (10**6, 1, 8), (5, 600, 3)]
)
def test_jobs_follow_the_measured_work_and_the_number_of_calls(calls, each, jobs):
    run = Run.at_work()
    for _ in range(3):
        run.step(calls, each, busy=[1], after=1)
    assert run.submitted == jobs


def test_calls_that_keep_waiting_double_the_jobs_though_none_was_measured():
    run = Run.at_work(answers=None)
    assert run.step(calls=100, busy=[1]) == []
    assert run.step(calls=100, busy=[1], after=10) == [Submit(2)]
    assert run.step(calls=100, busy=[1], after=600) == []
    run.join(2)
    assert run.step(calls=100, busy=[1, 2], after=1) == []
    assert run.step(calls=100, busy=[1, 2], after=10) == [Submit(3), Submit(4)]


def test_idle_and_unneeded_jobs_go_down_to_min_jobs():
    run = Run.at_work(min_jobs=1)
    run.step(calls=1000, each=0.1, busy=[1])
    assert run.step(busy=[1], after=119) == []
    assert run.step(busy=[1], after=1) == [Release(2), Release(3)]
    assert run.step(after=1000) == []


def test_a_job_that_holds_device_state_is_kept():
    run = Run.at_work()
    run.scaler.ordered(1, True, run.now)
    assert run.step(after=1000) == []


def test_work_that_new_jobs_cannot_take_does_not_keep_them_coming():
    run = Run.at_work()
    for _ in range(100):
        for action in run.step(calls=4, each=100, busy=[1], after=30):
            if isinstance(action, Submit):
                run.join(action.job)
    assert run.submitted == 2


def test_a_job_drains_and_is_replaced_within_max_jobs():
    run = Run(max_jobs=1)
    run.step(calls=9)
    run.join(1, age=100, answers=0.1)
    assert run.step(calls=9, busy=[1], after=3199) == []
    assert run.step(calls=9, busy=[1], after=1) == [Drain(1)]
    assert run.step(calls=9, busy=[1], after=1) == []
    assert run.step(calls=9) == [Release(1), Submit(2)]


def test_where_there_is_room_the_replacement_does_not_wait():
    assert Run.at_work().step(calls=1, busy=[1], after=3300) == [Drain(1), Submit(2)]


def test_long_calls_make_a_job_drain_earlier():
    assert Run.at_work(answers=600).step(busy=[1], after=2700) == [Drain(1)]


def test_an_allocation_is_neither_drained_nor_released():
    assert Run.at_work(allocation=True).step(after=10**6) == []


def test_a_first_job_that_brings_no_node_ends_the_run():
    run = Run()
    run.step(calls=1)
    run.scaler.ended(1)
    assert fatal(run.step(calls=1)) == ["job 101 ended before any node had joined"]
    assert run.step(calls=1, after=100) == []


def test_a_job_that_hangs_in_its_setup_ends_the_run():
    run = Run()
    run.step(calls=1)
    run.scaler.running(1, run.now)
    assert "start_timeout" in fatal(run.step(calls=1, after=901))[0]


def test_a_call_that_outlasts_every_job_ends_the_run():
    run = Run(max_jobs=1)
    run.step(calls=1)
    for job in range(1, STRIKES + 1):
        run.join(job)
        run.scaler.ordered(job, False, run.now)
        assert not fatal(run.step(busy=[job], after=3600))
        actions = run.step(calls=1)
    assert "Does a call need more time" in fatal(actions)[0]
    assert run.submitted == STRIKES


def test_jobs_that_are_lost_together_are_one_strike():
    run = Run(min_jobs=8)
    run.step(calls=100)
    for job in range(1, 9):
        run.join(job)
        run.scaler.ordered(job, False, run.now)
        run.scaler.left(job, "n", "its connection broke")
    assert not fatal(run.step(calls=100))
    assert run.submitted == 16


def test_jobs_that_fail_beside_a_good_one_are_not_submitted_for_ever():
    run = Run.at_work(max_jobs=2)
    for _ in range(100):
        run.scaler.answered(1, 0.1, run.now)
        actions = run.step(calls=10**6, busy=[1], after=1)
        assert not fatal(actions)
        for action in actions:
            if isinstance(action, Submit):
                run.scaler.ended(action.job)
    assert run.submitted == 1 + STRIKES


def test_a_limit_on_the_users_jobs_only_caps_their_number():
    run = Run.at_work(max_jobs=2)
    assert run.step(calls=10**6, busy=[1]) == [Submit(2)]
    run.scaler.rejected(2, "QOSMaxSubmitJobPerUserLimit", run.now)
    (trouble,) = run.step(calls=10**6, busy=[1], after=600)
    assert not trouble.fatal


def test_a_refused_replacement_is_tried_a_few_times_only():
    run = Run.at_work(max_jobs=1)
    run.scaler.left(1, "n", "its connection broke")
    messages = []
    for _ in range(100):
        actions = run.step(calls=1, after=1)
        messages += fatal(actions)
        for action in actions:
            if isinstance(action, Submit):
                run.scaler.rejected(action.job, "out of credit", run.now)
    assert messages == [f"{STRIKES} jobs in a row came to nothing. The last: out of credit"]
    assert run.submitted == 1 + STRIKES


def test_a_job_goes_on_without_some_of_its_nodes_and_says_so():
    run = Run.at_work(nodes_per_job=3)
    run.scaler.unfit(1, "it has no GPU")
    messages = [action.message for action in run.step(busy=[1], after=61)]
    assert messages == [
        "a node of job 101 can't be used: it has no GPU",
        "1 of the nodes of job 101 never came",
    ]
