import json

from click.testing import CliRunner

from mtc import SiteError
from mtc.cli import doctor, main
from mtc.node import discovery
from tests.cli.running import mtc


def test_a_working_machine():
    done = mtc("doctor", "--json")
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["ok"]) == (0, True)
    sections = {finding["section"] for finding in outcome["findings"]}
    assert sections == {"Devices", "Compilers", "Extras", "Sites"}


def test_a_missing_compiler_is_a_problem_with_a_remedy(tmp_path):
    done = mtc("doctor", PATH=str(tmp_path), CXX="", CUDA_VISIBLE_DEVICES="")
    (line,) = (line for line in done.stdout.splitlines() if "  problem  " in line)
    assert done.returncode == 2
    assert "g++" in line
    assert "kernels use the CPU" in done.stdout


def test_an_unusable_gpu_and_a_missing_extra(monkeypatch):
    def find_gpus():
        raise SiteError("Found a card, but CuPy is not installed.")

    monkeypatch.setattr(discovery, "find_gpus", find_gpus)
    monkeypatch.setattr(doctor, "find_spec", lambda module: None if module == "parsl" else True)
    done = CliRunner().invoke(main, ["doctor"])
    assert done.exit_code == 2
    assert "CuPy is not installed" in done.output
    assert "`pip install '.[cluster]'` in mtc's folder brings parsl." in done.output
