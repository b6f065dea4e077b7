"""Pilot jobs on a real Slurm."""

import os
import shlex
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import mtc
from mtc.cli import main
from tests.cluster.workloads import has_ended, held, holders, scaled, whereabouts
from tests.scripts import eventually, start_script

BUSY_SCRIPT = """
    import sys
    sys.path.insert(0, {root!r})
    import mtc
    from tests.cluster.workloads import held

    with mtc.Engine({site!r}):
        held.partial(folder=".").map(range(8))
"""


def test_a_sweep_runs_on_both_nodes_and_leaves_nothing_behind(slurm, slurm_site, tmp_path):
    site = slurm_site(nodes_per_job=2, setup=["export GREETING='$HOME; a b'"])

    @mtc.task
    def model(x, y):
        return {"product": x * y, "greeting": os.environ["GREETING"]}

    with mtc.Engine(site, faults=mtc.Faults(0.05)) as engine:
        table = mtc.sweep(model, mtc.grid(x=range(20), y=range(10)))
        eventually(lambda: len(engine.devices) == 2)
        futures, expected = scaled(np.arange(5000))
        np.testing.assert_array_equal(futures.result(), expected)
    assert (table["product"] == table.x * table.y).all()
    assert set(table.greeting) == {"$HOME; a b"}
    assert set(engine.report().devices) == {"n1/cpu:0", "n2/cpu:0"}
    assert engine.report().mismatches > 0
    eventually(lambda: not slurm.jobs())
    (folder,) = (tmp_path / "state/mtc/jobs").iterdir()
    assert (folder / "job-1.log").exists()
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in folder.iterdir())


def test_jobs_grow_with_the_backlog_and_go_when_idle(slurm, slurm_site, tmp_path):
    site = slurm_site(max_jobs=2, grow_after="0.2s", idle_timeout="1s")
    before = slurm.history()
    with mtc.Engine(site):
        time.sleep(0.5)
        assert slurm.history().keys() == before.keys()
        squares = held.partial(folder=tmp_path).map(range(20))
        eventually(lambda: len(holders(tmp_path)) == 2)
        (tmp_path / "gate").touch()
        assert squares.result() == [n * n for n in range(20)]
        eventually(lambda: not slurm.jobs())
    assert len(slurm.history()) == len(before) + 2


def test_neither_scancel_nor_the_time_limit_costs_a_retry(slurm, slurm_site, tmp_path):
    @mtc.command
    def wait_for(gate):
        return ["sh", "-c", 'touch "$0.$SLURM_JOB_ID"; until [ -e "$0" ]; do sleep 0.1; done', gate]

    def job_at_work(besides=()):
        jobs = eventually(lambda: {p.suffix[1:] for p in tmp_path.glob("gate.*")} - {*besides}, 60)
        return jobs.pop()

    with mtc.Engine(slurm_site(cpus_per_node=2)) as engine:
        calls = [wait_for(str(tmp_path / "gate")), held(3, tmp_path)]
        first = job_at_work()
        slurm.run("scancel", first)
        second = job_at_work([first])
        # The driver believes that this job has 30 minutes. Slurm looks at limits every 30 s.
        slurm.run("scontrol", "update", f"JobId={second}", "EndTime=now+1")
        job_at_work([first, second])
        (tmp_path / "gate").touch()
        assert [call.exception() for call in calls] == [None, None]
    eventually(lambda: "COMPLETING" not in slurm.history().values(), 60)
    assert (slurm.history()[first], slurm.history()[second]) == ("CANCELLED", "TIMEOUT")
    assert engine.report().failed == 0


def test_slurms_variables_neither_overrule_the_site_nor_hide_its_jobs(
    slurm, slurm_site, monkeypatch
):
    for name in ("SBATCH_PARTITION", "SQUEUE_PARTITION", "SCANCEL_PARTITION"):
        monkeypatch.setenv(name, "elsewhere")
    monkeypatch.setenv("SBATCH_TIMELIMIT", "1")
    # There is room for one of these jobs, so only scancel ends the other.
    shape = {"nodes_per_job": 2, "cpus_per_node": 2, "min_jobs": 2, "max_jobs": 2}
    with mtc.Engine(slurm_site(partition="debug", setup=["sleep 1"], **shape)):
        whereabouts(0).result()
        assert slurm.run("squeue", "--noheader", "--format=%l").split() == ["30:00"] * 2
    eventually(lambda: not slurm.jobs())


def test_a_job_that_is_given_no_environment_still_starts_its_nodes(slurm_site):
    source = shlex.quote(str(Path(mtc.__file__).parents[1]))
    site = slurm_site(directives=["--export=NONE"], setup=[f"export PYTHONPATH={source}"])
    with mtc.Engine(site):
        assert whereabouts(0).result()[1] in ("n1", "n2")


def test_a_rejected_job_ends_the_run_with_slurms_words(slurm, slurm_site):
    site = slurm_site(partition="nowhere", max_jobs=3)
    words = r"(?s)invalid partition specified.*script is in"
    with mtc.Engine(site), pytest.raises(mtc.SiteError, match=words):
        whereabouts(0).result()


def test_a_node_that_cannot_start_ends_the_run_with_its_log(slurm, slurm_site):
    before = len(slurm.history())
    site = slurm_site(setup=["modul load cuda"])
    with mtc.Engine(site), pytest.raises(mtc.SiteError, match="modul: command not") as caught:
        whereabouts(0).result()
    log = str(caught.value).split("Its log is ")[1].split(",")[0]
    assert "setup failed: modul load cuda" in Path(log).read_text()
    assert len(slurm.history()) == before + 1


def test_a_job_that_asked_for_gpus_never_falls_back_on_the_cpu(slurm_site):
    site = slurm_site(directives=["--gres=gpu:1"], setup=["export CUDA_VISIBLE_DEVICES=-1"])
    with mtc.Engine(site), pytest.raises(mtc.SiteError, match="shows no GPU"):
        scaled(np.arange(3))[0].result()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name)
def test_the_queue_empties_when_the_driver_is_stopped(slurm, slurm_site, tmp_path, ending):
    # There is room for one of these jobs, so the other is still queued.
    site = slurm_site(nodes_per_job=2, cpus_per_node=2, min_jobs=2, max_jobs=2)
    root = str(Path(__file__).parents[2])
    driver = start_script(tmp_path, BUSY_SCRIPT.format(root=root, site=str(site)))
    try:
        eventually(lambda: len(holders(tmp_path)) == 2 == len(slurm.jobs()), 60)
        nodes = [psutil.Process(pid) for pid in holders(tmp_path)]
        family = [*psutil.Process(driver.pid).children(), *nodes, *nodes[0].children()]
        driver.send_signal(ending)
        driver.communicate(timeout=10)
    finally:
        driver.kill()
    eventually(lambda: not slurm.jobs() and all(map(has_ended, family)))
    assert not list(tmp_path.rglob("*.pem"))


def test_sites_check_asks_slurm_and_submits_nothing(slurm, slurm_site):
    before = slurm.history()
    good = CliRunner().invoke(main, ["sites", "check", str(slurm_site(gpus_per_node=1))])
    assert (good.exit_code, good.output[-4:]) == (0, " ok\n")
    bad = CliRunner().invoke(main, ["sites", "check", str(slurm_site(gpus_per_node=9))])
    assert bad.exit_code == 2
    assert "sbatch would reject the job" in bad.output
    assert slurm.history().keys() == before.keys()
