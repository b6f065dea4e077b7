"""Random graphs of every kind of task, under bit flips, killed workers and a killed driver.

    python -m tests.chaos [--calls N] [--seed S] [--worker-kills N] [--driver-kills N]

The driver runs in a process of its own with a journal. Its results must equal, bit for bit, those
of the same graph computed serially with NumPy.
"""

import argparse
import contextlib
import hashlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil

import mtc

LANES = 4  # Words in each value.
STIR = """
__global__ void stir(const unsigned long long* a, const unsigned long long* b, int salt,
                     unsigned long long* y) {
  int i = threadIdx.x;
  y[i] = (a[i] * 6364136223846793005ULL ^ b[3 - i] >> 7) + salt;
}"""
TURN = """
__global__ void turn(unsigned long long* x, int salt) {
  __shared__ unsigned long long old[4];
  old[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = old[(threadIdx.x + 1) % 4] * 3 + salt;
}"""


def stir(a, b, salt):
    return (a * np.uint64(6364136223846793005) ^ b[..., ::-1] >> np.uint64(7)) + _words(salt)


def turn(x, salt):
    return np.roll(x, -1, axis=-1) * np.uint64(3) + _words(salt)


def _words(salt):
    return np.asarray(salt, np.uint64)[..., np.newaxis]


def halve(x: int) -> int:
    return x // 2 + 1


def serial_steps():
    def branch(a, b, salt):
        return turn(a, salt) if a[0] % 2 else stir(a, b, salt)

    return SimpleNamespace(
        single=[stir, lambda a, b, salt: turn(a, salt), stir, stir, stir, branch],
        through_file=lambda x, salt, name: x + np.uint64(halve(salt)),
        stir_rows=stir,
        turn_rows=turn,
        stack=np.array,
        value=lambda x: x,
    )


def mtc_steps():
    stir_kernel = mtc.kernel(STIR, block=LANES, out={"y": LANES})
    turn_kernel = mtc.kernel(TURN, block=LANES, inout=["x"])
    python, checked = mtc.task(stir), mtc.task(stir, verify=True)
    on_gpu = mtc.task(lambda a, b: (a, b), gpu=True)
    branch = mtc.flow(lambda a, b, salt: turn_kernel(a, salt) if a[0] % 2 else checked(a, b, salt))
    write = mtc.command(out={"path": "files/{name}.txt"}, stdout="path")(
        lambda number, name, path: ["echo", str(number)]
    )
    add_file = mtc.task(lambda x, path: x + np.uint64(path.read_text()))
    halved = mtc.jit(halve)
    return SimpleNamespace(
        single=[
            stir_kernel,
            lambda a, b, salt: turn_kernel(a, salt),
            python,
            checked,
            lambda a, b, salt: stir_kernel(on_gpu(a, b)[0], b, salt),
            branch,
        ],
        through_file=lambda x, salt, name: add_file(x, write(halved(salt), name)),
        stir_rows=stir_kernel.map,
        turn_rows=turn_kernel.map,
        stack=mtc.gather,
        value=lambda x: x.result(),
    )


def graph(steps, seed, calls):
    """Yields the values of a random graph of about that many calls, a piece at a time."""
    rng = random.Random(seed)
    pool = list(np.random.default_rng(seed).integers(2**63, size=(8, LANES), dtype=np.uint64))
    pool = [steps.single[0](a, a, 0) for a in pool]
    made = 0
    while made < calls:
        # A tangle of single calls, mostly kernels.
        for _ in range(count := rng.randint(50, 400)):
            (step,) = rng.choices(steps.single, [60, 25, 5, 4, 3, 3])
            pool.append(step(rng.choice(pool[-8:]), rng.choice(pool), rng.randrange(2**20)))
        pool.append(steps.through_file(pool[-1], rng.randrange(2**20), made))
        # Then maps that feed maps, in a shuffled order.
        width, depth = rng.randint(1, max(calls // 200, 300)), rng.randint(1, 4)
        shuffle = np.random.default_rng(rng.getrandbits(32))
        rows = steps.stack(pool)[shuffle.integers(len(pool), size=width)]
        for _ in range(depth):
            salts = shuffle.integers(2**20, size=width)
            rows = steps.turn_rows(
                steps.stir_rows(rows, rows[shuffle.permutation(width)], salts), salts
            )
        pool = [rows[rng.randrange(width)] for _ in range(8)] + pool[-8:]
        made += count + 2 * width * depth
        yield rows


def digests(steps, seed, calls):
    """One piece stays in flight while the one before it is read."""
    previous = None
    for piece in graph(steps, seed, calls):
        if previous is not None:
            yield hashlib.sha256(steps.value(previous).tobytes()).hexdigest()
        previous = piece
    yield hashlib.sha256(steps.value(previous).tobytes()).hexdigest()


def drive(seed, calls, rate):
    """Prints a line for each piece: its digest, and the counts so far."""
    faults = mtc.Faults(rate, seed=time.time_ns())
    with mtc.Engine(cpus=3, journal="journal.db", faults=faults, progress=False) as engine:
        for digest in digests(mtc_steps(), seed, calls):
            print(json.dumps([digest, faults.injected]), flush=True)
    report = engine.report()
    print(json.dumps({"calls": report.tasks, "restored": report.restored}), flush=True)


def kill_a_worker(driver, rng):
    with contextlib.suppress(psutil.Error, IndexError):
        children = psutil.Process(driver.pid).children()
        rng.choice([c for c in children if "mtc.node.worker" in " ".join(c.cmdline())]).kill()
        return 1
    return 0


def run(folder, seed, calls, worker_kills, driver_kills, rate=0.002):
    rng, began = random.Random(seed), time.monotonic()
    expected = list(digests(serial_steps(), seed, calls))
    pieces = range(len(expected) - 1)
    driver_deaths = set(rng.sample(pieces, driver_kills))
    worker_deaths = rng.choices(pieces, k=worker_kills)
    totals = {"flips": 0, "worker kills": 0, "driver kills": 0}
    script = f"from tests.chaos import drive; drive({seed}, {calls}, {rate})"
    root = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); "
    while "calls" not in totals:
        with subprocess.Popen(
            [sys.executable, "-c", root + script], cwd=folder, stdout=subprocess.PIPE
        ) as driver:
            for piece, wanted in enumerate(expected):
                digest, flips = json.loads(driver.stdout.readline())
                assert digest == wanted, f"piece {piece} differs from the serial run"
                while piece in worker_deaths:
                    worker_deaths.remove(piece)
                    time.sleep(rng.uniform(0, 0.05))
                    if kill_a_worker(driver, rng):
                        totals["worker kills"] += 1
                    elif piece + 1 in pieces:
                        worker_deaths.append(piece + 1)
                if piece in driver_deaths:
                    driver_deaths.remove(piece)
                    driver.kill()
                    totals["driver kills"] += 1
                    break
            else:
                totals |= json.loads(driver.stdout.readline())
                assert driver.wait() == 0
            totals["flips"] += flips
    return totals | {"seconds": round(time.monotonic() - began)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "calls": 10**7,
        "seed": 0,
        "worker-kills": 120,
        "driver-kills": 5,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as folder:
        print(run(folder, **vars(parser.parse_args())))
