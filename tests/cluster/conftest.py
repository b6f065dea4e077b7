import tempfile

import pytest
import tomli_w

from tests.cluster.slurm import Slurm, why_not


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test sees the user's sites or jobs, or a job that the suite itself runs in."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    # Where local sites keep their logs after trouble.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("MTC_SITE_PATH", "SLURM_JOB_ID", "PBS_NODEFILE", "LSB_MCPU_HOSTS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def site_file(tmp_path):
    """Writes a site file with the given keys."""

    def write(name="site", **keys):
        path = tmp_path / f"{name}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(tomli_w.dumps(keys))
        return path

    return write


@pytest.fixture(scope="module")
def slurm_daemons():
    if reason := why_not():
        pytest.skip(reason)
    slurm = Slurm()
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.stop()


@pytest.fixture
def slurm(slurm_daemons, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_daemons.conf))
    yield slurm_daemons
    slurm_daemons.clear()


@pytest.fixture
def slurm_site(slurm, site_file):
    usual = {"extends": "slurm", "address": "127.0.0.1", "cpus_per_node": 1}
    return lambda **keys: site_file(**usual | keys)
