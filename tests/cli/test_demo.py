import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mtc.cli import main
from mtc.studies import demo
from tests.cli.running import mtc

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["scipy", "pandas", "pyarrow", "matplotlib", "numba", "dask"]))
from mtc.cli import main
main()
"""


def test_the_closed_form():
    assert demo.black_scholes(strike=100, volatility=0.2) == pytest.approx(9.4134, abs=1e-4)


def test_the_demo_needs_no_extras(tmp_path):
    flags = ["--seconds", "0.2", "--gpus", "0", "--cpus", "2", "--report", tmp_path / "r.html"]
    command = [sys.executable, "-c", WITHOUT_EXTRAS, "demo", *flags]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "128 of 128 prices" in done.stdout
    assert "Kernels ran on the CPU" in done.stdout
    assert "estimate 128/128" in done.stderr
    assert "simulate" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("gpus", [0, pytest.param(1, marks=pytest.mark.gpu)])
def test_faults_are_injected_and_caught(gpus):
    done = mtc("demo", "--seconds", 0.2, "--gpus", gpus, "--json")
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)
    report = outcome["report"]
    assert outcome["correct"]
    assert all(abs(price["simulated"] - price["exact"]) < 1.5 for price in outcome["prices"])
    assert report["injected"] >= report["mismatches"] > 0
    assert (report["failed"], report["quarantined"]) == (0, [])
    assert list(report["stages"]) == ["size", "sweep", "reduce"]
    assert {name[:3] for name in report["devices"]} == {"cud" if gpus else "cpu"}


def test_wrong_prices_fail_the_command(monkeypatch):
    monkeypatch.setattr(demo, "black_scholes", lambda strike, volatility: 1000.0)
    done = CliRunner().invoke(main, ["demo", "--seconds", "0.01", "--gpus", "0"])
    assert done.exit_code == 1
    assert "128 prices are wrong" in done.output
