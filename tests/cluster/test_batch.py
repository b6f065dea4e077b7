"""Job scripts. PBS Pro and LSF are not at hand, so theirs are held against the manuals' syntax."""

import os
import re
import subprocess

import pytest

import mtc
from mtc import SiteError
from mtc.cluster import preflight
from mtc.cluster.batch import BatchSystem
from mtc.cluster.folder import RunFolder
from mtc.cluster.site import load_site
from tests.scripts import eventually, write_script

SHAPE = {"nodes_per_job": 2, "cpus_per_node": 8, "gpus_per_node": 4, "walltime": "1h30m"}
NAMES = {"partition": "gpu", "account": "m1234"}


def rehearse(site):
    """The submitting command, the job's directives, and its script."""
    site = load_site(site)
    folder = RunFolder.create(site)
    command, script = BatchSystem(site, folder).rehearse(1, *folder.pilot(site, 1))
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    # Slurm and PBS read directives up to the first command only.
    head = re.split(r"^[^#\n]", script, maxsplit=1, flags=re.MULTILINE)[0]
    prefix = re.escape(site.system.prefix)
    assert len(re.findall(f"^{prefix}", script, re.MULTILINE)) == head.count(site.system.prefix)
    return command, set(re.findall(f"^{prefix}(.*)", head, re.MULTILINE)), script


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Puts stand-ins for a batch system's programs on the path."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return lambda name, text: write_script(folder, f"#!/bin/bash\n{text}\n", name).chmod(0o755)


def test_slurm(site_file):
    more = ["--constraint=a100", "#SBATCH --mem=0"]
    _, directives, script = rehearse(site_file(extends="slurm", directives=more, **SHAPE, **NAMES))
    assert directives >= {
        *("--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=8", "--gpus-per-node=4"),
        *("--time=90", "--partition=gpu", "--account=m1234", "--constraint=a100", "--mem=0"),
    }
    assert "--exclusive" not in directives
    assert "--exclusive" in rehearse("slurm")[1]
    assert "srun --ntasks 2 " in script


@pytest.mark.parametrize(
    ("site", "request_"),
    [("perlmutter", {"--gpus-per-node=4"}), ("expanse", {"--gpus=4"}), ("lonestar6", set())],
)
def test_each_centre_is_asked_for_gpus_in_its_own_way(site, request_):
    assert {line for line in rehearse(site)[1] if line.startswith(("--gpus", "--gres"))} == request_


def test_pbs_pro(site_file):
    options = {"provider_options": {"select_options": "mem=64gb"}}
    command, directives, _ = rehearse(site_file(extends="pbspro", **SHAPE, **NAMES, **options))
    # qsub(1B): chunks are select=N:resource=value:..., and scatter puts one on each host.
    assert command[:-1] == ["qsub", "-q", "gpu", "-A", "m1234"]
    assert directives >= {
        "-l select=2:ncpus=8:ngpus=4:mem=64gb",
        "-l place=scatter",
        "-l walltime=01:30:00",
    }
    assert "-l place=scatter:excl" in rehearse("pbspro")[1]
    assert "mpiexec --cpu-bind none --ppn 1 " in rehearse("polaris")[2]


def test_lsf(site_file):
    command, directives, _ = rehearse(site_file(extends="lsf", **SHAPE, **NAMES))
    # bsub: -W is in minutes, -n counts slots, ptile is slots a host, and -gpu counts by host.
    assert command[:-1] == ["bsub", "<"]
    assert directives >= {
        "-W 90",
        "-n 16",
        '-R "span[ptile=8]"',
        '-gpu "num=4"',
        "-q gpu",
        "-P m1234",
    }
    assert "-nnodes 2" in rehearse(site_file(extends="lsf", launcher="jsrun", **SHAPE))[1]


def test_other_providers_go_by_name(site_file):
    command, directives, _ = rehearse(site_file(scheduler="gridengine", walltime="1h"))
    assert command[0] == "qsub"
    assert "-l h_rt=01:00:00" in directives
    with pytest.raises(SiteError, match="account: gridengine has no such setting"):
        load_site(site_file(scheduler="gridengine", walltime="1h", account="a"))


@pytest.mark.parametrize(("name", "expected"), [("pbspro", ["0", "3"]), ("lsf", ["a", "b"])])
def test_a_node_starts_once_on_each_host(name, expected, site_file, programs, tmp_path):
    programs("pbsdsh", '[ "$1 $3" = "-n --" ] && WHERE=$2 "${@:4}"')
    programs("blaunch", '[ "$1" = -z ] && for host in $2; do WHERE=$host "${@:3}"; done')
    programs("node", 'echo "$WHERE" >>started')
    (tmp_path / "hosts").write_text("a\na\na\nb\nb\nb\n")
    job = {"PBS_NODEFILE": str(tmp_path / "hosts"), "LSB_MCPU_HOSTS": "a 3 b 3 "}
    setup = [f"cd {tmp_path}"]
    python = str(tmp_path / "bin/node")
    script = rehearse(site_file(extends=name, nodes_per_job=2, python=python, setup=setup))[2]
    subprocess.run(["bash", "-c", script], env=os.environ | job, check=True)
    assert sorted((tmp_path / "started").read_text().split()) == expected


@pytest.mark.parametrize(
    ("variable", "name"), [("PBS_NODEFILE", "pbspro"), ("LSB_MCPU_HOSTS", "lsf")]
)
def test_an_allocation_counts_hosts_not_slots(variable, name, tmp_path, monkeypatch):
    (tmp_path / "hosts").write_text("a\na\nb\nc\n")
    monkeypatch.setenv(variable, str(tmp_path / "hosts") if name == "pbspro" else "a 2 b 1 c 1")
    site = preflight.fitted(load_site("allocation"))
    assert (site.scheduler, site.nodes_per_job) == (name, 3)


@pytest.mark.parametrize(("name", "program"), [("pbspro", "qsub"), ("lsf", "bsub")])
def test_a_refusal_is_passed_on_in_the_batch_systems_words(name, program, programs):
    programs(program, "echo 'No such queue' >&2; exit 1")
    site = load_site(name)
    with pytest.raises(SiteError, match=f"{program} rejected the job:\n  No such queue"):
        BatchSystem(site, RunFolder.create(site)).submit(1, "", "true")


SUBMITTED = {
    "sbatch": "Submitted batch job 7",
    "qsub": "7.server",
    "bsub": "Job <7> is submitted to default queue <normal>.",
}
# Without a history, PBS refuses -x. Its JSON has no "Jobs" if it lists none.
QSTAT = """[ $1 = -x ] && echo 'qstat: PBS is not configured to maintain job history' >&2 && exit 1
echo '{"pbs_version": "20.0.1"}'; echo 'qstat: %s' >&2; exit 153"""


@pytest.fixture
def state_after(programs, site_file):
    def state(scheduler, asking, answer):
        site = load_site(site_file(scheduler=scheduler, walltime="1h"))
        programs(site.system.program, f"echo '{SUBMITTED[site.system.program]}'")
        programs(asking, answer)
        system = BatchSystem(site, RunFolder.create(site))
        return system.states([system.submit(1, "", "true")])[0]

    return state


@pytest.mark.parametrize(
    ("scheduler", "asking", "answer"),
    [
        ("slurm", "squeue", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"),
        ("pbspro", "qstat", QSTAT % "Unknown Job Id 7.server"),
        ("pbspro", "qstat", QSTAT % "7.server Job has finished, use -x or -H"),
        ("lsf", "bjobs", "echo 'Job <7> is not found' >&2; exit 255"),
    ],
    ids=["slurm", "pbs", "pbs with a history", "lsf"],
)
def test_a_job_that_is_no_longer_listed_has_ended(state_after, scheduler, asking, answer):
    assert state_after(scheduler, asking, answer) == "ended"


def test_a_job_that_lsf_holds_back_is_still_queued(state_after):
    assert state_after("lsf", "bjobs", "echo '7 PSUSP'") == "queued"


@pytest.mark.parametrize(("scheduler", "asking"), [("slurm", "squeue"), ("torque", "qstat")])
def test_a_batch_system_that_is_down_ends_no_job(state_after, scheduler, asking):
    with pytest.raises(SiteError, match="cannot connect to server"):
        state_after(scheduler, asking, "echo 'cannot connect to server' >&2; exit 1")


def test_a_job_that_starts_though_its_submission_failed_is_let_go(programs, site_file, tmp_path):
    start = 'SLURM_JOB_NAME=$$ bash "$1" >/dev/null 2>&1 </dev/null &'
    programs("srun", '"${@: -2}"')
    programs("squeue", "echo '7 R'")
    programs("scancel", "")
    programs(
        "sbatch",
        f"{start}\nmkdir {tmp_path}/first 2>/dev/null && exec echo '{SUBMITTED['sbatch']}'\n"
        "echo 'Socket timed out on send/recv operation' >&2; exit 1",
    )
    shape = {"min_jobs": 2, "max_jobs": 2, "cpus_per_node": 1, "gpus_per_node": 0}
    site = site_file(extends="slurm", address="127.0.0.1", job_dir=str(tmp_path), **shape)
    with mtc.Engine(site):
        (log,) = eventually(lambda: list(tmp_path.glob("mtc-*/job-2.log")))
        eventually(lambda: "the driver let it go" in log.read_text(), 60)
        assert mtc.task(abs)(-1).result(60) == 1


def test_a_job_that_could_not_be_cancelled_is_not_forgotten(programs):
    programs("sbatch", "echo 'Submitted batch job 7'")
    programs("squeue", "echo '7 R'")
    programs("scancel", "exit 1")
    site = load_site("slurm")
    system = BatchSystem(site, RunFolder.create(site))
    assert system.cancel([system.submit(1, "", "true")]) == ["7"]
