"""Runs the real `mtc` command."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "mtc"]


def mtc(*arguments, cwd=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=150,
    )
