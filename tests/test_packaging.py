import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = """
import mtc.cli, mtc.cluster
print(mtc.__file__, mtc.cluster.list_sites()["slurm"])
mtc.cli.main()"""
    demo = subprocess.run(
        [sys.executable, "-c", script, "demo"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.splitlines()[0].count(str(tmp_path)) == 2


def test_each_cuda_extra_brings_the_headers_that_kernels_include():
    """A toolkit installed on the machine would hide their absence from other tests."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]

    def parts(extra):
        requirements = map(Requirement, extras[extra])
        return next(each.extras for each in requirements if each.name == "cuda-toolkit")

    assert "mtc[nvrtc]" in extras["cuda13"] and parts("nvrtc") >= {"cccl", "crt", "nvjitlink"}
    assert parts("cuda12") >= {"cccl", "nvcc", "nvjitlink"}
