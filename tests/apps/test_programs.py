import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mtc

ROOT = Path(__file__).parents[2]
SOURCES = sorted((ROOT / "apps").glob("*.py"))
APPS = [path.stem for path in SOURCES if "launch(main, __doc__" in path.read_text()]


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_only_public_names_are_used(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("mtc.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.module.partition(".")[0] != "mtc"
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            assert ast.unparse(node.value) != "mtc" or node.attr in mtc.__all__


@pytest.mark.parametrize("app", APPS)
def test_it_runs_as_a_program_and_leaves_nothing_behind(app, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", f"apps.{app}", "--size", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout and not list(tmp_path.iterdir())
