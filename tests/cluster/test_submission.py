"""The driver inside a batch job."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import mtc
from mtc.cli import main
from tests.scripts import eventually, write_script

RESUMABLE = """
    import json, os, sys, time
    import mtc

    @mtc.task
    def step(n):
        first_job = not os.path.exists("first") or os.readlink("first") == job()
        time.sleep(600 if first_job and n >= 5 else 0)
        return job()

    def job():
        return os.environ["SLURM_JOB_ID"]

    if not os.path.lexists("first"):
        os.symlink(job(), "first")
        open(job(), "w").close()
    with mtc.Engine():
        jobs = [step(n).result() for n in range(10)]
    print(json.dumps([jobs, sys.argv[1:]]))
"""

ON_EVERY_NODE = """
    import time
    import mtc

    @mtc.task
    def square(n):
        return n * n

    with mtc.Engine("allocation") as engine:
        while len(engine.devices) < 4:
            time.sleep(0.05)
        print(sum(square.map(range(100)).result()), *sorted(d.name for d in engine.devices))
"""


def submit(*arguments):
    return CliRunner().invoke(main, ["submit", *map(str, arguments)])


def test_a_resubmitted_run_goes_on_from_its_journal(slurm, slurm_site, tmp_path, monkeypatch):
    folder = tmp_path / "my $run's folder"
    folder.mkdir()
    monkeypatch.chdir(folder)
    script = write_script(folder, RESUMABLE, "long run.py")
    words = ["--n=3", "a b", "$(touch pwned)", "\n#SBATCH --partition=nowhere"]
    site = slurm_site(walltime="24s", drain="6s")
    result = submit(script, "--site", site, "--resubmit", 3, "--log", "out.log", "--", *words)
    assert result.exit_code == 0, result.output

    eventually(lambda: not slurm.jobs(), 90)
    jobs, arguments = json.loads((folder / "out.log").read_text().splitlines()[-1])
    first, second = sorted(slurm.history(), key=int)[-2:]
    assert jobs == [first] * 5 + [second] * 5
    assert arguments == words
    assert (folder / "long run.journal").exists()
    assert not (folder / "pwned").exists()


def test_allocation_uses_every_node_of_the_users_own_job(slurm, tmp_path):
    script = write_script(tmp_path, ON_EVERY_NODE)
    shape = ["--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1", "--job-name=my job/1"]
    command = ["salloc", "--quiet", *shape, sys.executable, script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert done.stdout.split() == ["328350", "n1/cpu:0", "n1/cpu:1", "n2/cpu:0", "n2/cpu:1"], done


def test_allocation_outside_a_job_says_how_to_get_one():
    with pytest.raises(mtc.SiteError, match=r"not inside a batch job.*salloc"):
        mtc.Engine("allocation").start()


@pytest.mark.parametrize("site", ["perlmutter", "polaris", "lsf"])
def test_a_dry_run_needs_no_batch_system_and_leaves_nothing(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    script = write_script(tmp_path, "")
    result = submit(script, "--site", site, "--dry-run", "--report", "r.html", "--", "a b")
    assert result.exit_code == 0, result.output
    assert result.output.startswith("#!/bin/bash\n")
    assert f"--report={tmp_path}/r.html -- {script} 'a b'\n" in result.output
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [script]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--site", "local"], "use `mtc run --site`"),
        (["--site", "lsf"], "this machine has no bsub"),
        (["--site", "lsf", "--journal", "missing/run.journal"], "no such folder"),
    ],
)
def test_what_cannot_work_is_refused_before_the_queue(options, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    result = submit(write_script(tmp_path, ""), *options)
    assert result.exit_code == 2
    assert complaint in result.output
