import datetime
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mtc import SiteError
from mtc.cli import main
from mtc.cluster import list_sites, preflight
from mtc.cluster.durations import batch_walltime, format_duration, parse_duration
from mtc.cluster.folder import RunFolder
from mtc.cluster.site import Site, load_site

CENTRES = ["delta", "expanse", "frontier", "lonestar6", "perlmutter", "polaris"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30m", 1800),
        ("90s", 90),
        ("1.5h", 5400),
        ("1h 30min", 5400),
        ("2 Days", 172_800),
        ("1:30:00", 5400),
        ("48:00:00", 172_800),
        ("00:00:30", 30),
        ("2-00:00:00", 172_800),
        ("1-12", 129_600),
        (datetime.time(1, 30), 5400),
    ],
)
def test_times_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "0", "0m", "-5m", "1:75:00", "soon", "9999d", "5m1h", True])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_duration(text)


def test_a_short_walltime_never_becomes_zero_minutes():
    walltimes = [batch_walltime(seconds) for seconds in (30, 61, 172_800)]
    assert walltimes == ["00:01:00", "00:02:00", "48:00:00"]


def test_the_shipped_sites_load_and_the_centres_say_that_they_are_untested():
    assert list(list_sites()) == sorted([*CENTRES, "local", "lsf", "pbspro", "slurm"])
    for name in list_sites():
        site = load_site(name)
        assert ("centre's docs; untested there" in site.description) == (name in CENTRES)


def test_a_file_extends_a_site(site_file):
    site_file("base", extends="perlmutter", setup=["one"], provider_options={"mem_per_node": 8})
    keys = {"setup": ["two"], "directives": ["--mem=0"], "address": "login9"}
    site = load_site(site_file("sub/mine", extends="../base.toml", walltime="2h", **keys))
    assert (site.walltime, site.gpus_per_node) == (7200, 4)
    assert (site.setup, site.directives) == (["one", "two"], ["--constraint=gpu", "--mem=0"])
    assert (site.address, site.interface) == ("login9", None)


def test_the_users_own_site_may_extend_its_namesake(site_file):
    path = site_file("config/mtc/sites/polaris", extends="polaris", account="mine")
    assert list_sites()["polaris"] == path
    assert (load_site("polaris").account, load_site("polaris").gpus_per_node) == ("mine", 4)


def test_files_that_extend_each_other_are_refused(site_file):
    site_file("one", extends="two.toml")
    with pytest.raises(SiteError, match="leads back to"):
        load_site(site_file("two", extends="one.toml"))


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("partiton", "gpu", "Did you mean 'partition'?"),
        ("queue", "gpu", "Did you mean 'partition'?"),
        ("extends", "perlmuter", "Did you mean 'perlmutter'?"),
        ("scheduler", "pbs", "Did you mean 'pbspro'?"),
        ("launcher", "mpiexe", "Did you mean 'mpiexec'?"),
        ("provider_options", {"mem_per_nod": 4}, "Did you mean 'mem_per_node'?"),
        ("provider_options", {"worker_init": "x"}, "is set from the site's other keys"),
        ("provider_options", {"clusters": "a;id"}, "must be one word"),
        ("walltime", 30, 'write "30m" or "30s"'),
        ("walltime", "1:30", 'write "1h30m" or "1m30s"'),
        ("drain", "20m", "more than half of the walltime"),
        ("max_jobs", 0, "greater than or equal to 1, not 0"),
        ("max_jobs", "2", "must be a valid integer"),
        ("min_jobs", 2, "is above max_jobs"),
        ("account", 1234, 'write "1234"'),
        ("account", "a\ntouch pwned", "must be one word"),
        ("partition", "$(id)", "must be one word"),
        ("setup", "module load cuda", "write ['module load cuda']"),
        ("directives", ["module load cuda"], "Shell commands belong in setup"),
        ("directives", ["--mem=0\ntouch pwned"], "must be a single line"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_remedy(site_file, key, value, advice):
    faulty = site_file("faulty", **{"extends": "slurm", key: value})
    with pytest.raises(SiteError) as caught:
        load_site(site_file(extends="faulty.toml"))
    assert str(caught.value).startswith(f"{faulty}: {key}: ")
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "asks"),
    [
        ({}, False),
        ({"directives": ["--constraint=gpu", "--partition=gpus"]}, False),
        ({"directives": ["--gres=gpu:a100:2"]}, True),
        ({"directives": ["#SBATCH -G 2"]}, True),
        ({"provider_options": {"gres": "gpu:1"}}, True),
        ({"directives": ["--gpus=2"], "gpus_per_node": 0}, False),
    ],
)
def test_gpus_may_be_asked_for_in_the_batch_systems_own_words(keys, asks):
    assert Site(scheduler="slurm", **keys).asks_for_gpus == asks


def test_a_file_that_is_not_toml_is_named_with_the_line(tmp_path):
    (tmp_path / "bad.toml").write_text('scheduler = "slurm"\nwalltime = 30m\n')
    with pytest.raises(SiteError, match=r"bad\.toml can't be read as TOML.*line 2"):
        load_site(tmp_path / "bad.toml")


def test_an_unknown_interface_is_refused_with_those_that_exist():
    assert preflight.listening_address(Site(scheduler="local", interface="lo")) == "127.0.0.1"
    with pytest.raises(SiteError, match="no 'lo9' with an IPv4 address; it has lo"):
        preflight.listening_address(Site(scheduler="local", interface="lo9"))


def test_a_job_folder_that_a_shell_would_split_is_refused(tmp_path):
    with pytest.raises(SiteError, match="Set the site's job_dir"):
        RunFolder.create(Site(scheduler="local", job_dir=str(tmp_path / "a b")))


def test_the_command_lists_shows_and_checks(site_file, tmp_path):
    def sites(*arguments, code=0):
        result = CliRunner().invoke(main, ["sites", *map(str, arguments)])
        assert result.exit_code == code, result.output
        return result.output

    broken = site_file("config/mtc/sites/mine", extends="slurm", walltim="1h")
    assert "NERSC Perlmutter" in sites()
    assert [row["file"] for row in json.loads(sites("--json")) if row["error"]] == [str(broken)]
    (tmp_path / "copy.toml").write_text(sites("show", "polaris"))
    assert load_site(tmp_path / "copy.toml") == load_site("polaris")
    assert sites("check", "local") == "local: ok\n"
    assert sites("check", "--anywhere", "frontier") == "frontier: ok\n"
    assert "Did you mean 'walltime'?" in sites("check", "mine", code=2)


def test_the_driver_loads_neither_dask_nor_parsl():
    code = (
        "import sys, mtc.cluster.site_pool as pool, mtc.cluster.site as site;"
        "site.load_site('slurm'); print({'dask', 'distributed', 'parsl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
