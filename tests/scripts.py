"""Runs scripts as users do, in processes of their own."""

import os
import subprocess
import sys
import textwrap
import time


def write_script(folder, text, name="script.py"):
    path = folder / name
    path.write_text(textwrap.dedent(text))
    return path


def start_script(folder, text, **environment):
    return subprocess.Popen(
        [sys.executable, write_script(folder, text)],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_script(folder, text, code=0, **environment):
    """Returns its output and its error output, once it has ended with the expected code."""
    process = start_script(folder, text, **environment)
    try:
        output, errors = process.communicate(timeout=150)
    finally:
        process.kill()
    assert process.returncode == code, errors
    return output, errors


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found
