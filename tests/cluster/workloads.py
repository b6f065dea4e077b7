"""Tasks that the tests across nodes share."""

import os
import time
from pathlib import Path

import numpy as np
import psutil

import mtc

scale = mtc.kernel(
    """
    __global__ void scale(const float* x, float by, float* y) {
      y[threadIdx.x] = x[threadIdx.x] * by;
    }""",
    block=8,
    out={"y": 8},
)


def scaled(factors):
    """A verified map, and what it must give."""
    x = np.arange(8, dtype=np.float32)
    return scale.partial(x=x).map(by=factors), np.outer(factors, x).astype(np.float32)


@mtc.task
def whereabouts(seconds):
    """The Slurm job and node that ran it."""
    time.sleep(seconds)
    return os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURMD_NODENAME")


@mtc.task
def held(number, folder):
    """Leaves its node's process id in `folder`, and waits until the test opens the gate there."""
    Path(folder, f"{os.getppid()}.node").touch()
    while not Path(folder, "gate").exists():
        time.sleep(0.02)
    return number * number


def holders(folder):
    """The nodes that have begun a `held` call."""
    return sorted(int(path.stem) for path in Path(folder).glob("*.node"))


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
