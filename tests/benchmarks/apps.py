"""Each app's GPU stages, verified, against the same kernels launched by a CuPy loop.

The loops are as lean as a loop can be: one stream, arrays allocated in bulk, arguments typed
beforehand, and a wait only where the algorithm needs a result. Both sides start and end with
arrays on the host.
"""

import importlib
from pathlib import Path

import numpy as np
from numpy import float32, float64, int32, uint32

import mtc
from mtc.studies.sweeps.designs import row_seeds
from tests.benchmarks.harness import Row, has_gpu, timed

ONE, THREADS = (1,), (128,)


def raw_kernels(cupy, app, *names):
    source = Path(app.__file__).with_suffix(".cu")
    module = cupy.RawModule(
        code=source.read_text(),
        options=("--std=c++17", f"-I{source.parent}"),
        name_expressions=names,
    )
    return [module.get_function(name) for name in names]


def options(cupy, app, size=20_000):
    table = app.contracts(size)
    (price_call,) = raw_kernels(cupy, app, "price_call")
    cases = list(zip(*table.to_numpy(float32).T, row_seeds(size, 0).astype(uint32), strict=True))
    spot, rate, paths = float32(app.SPOT), float32(app.RATE), int32(app.PATHS)

    def loop():
        prices, doubts = cupy.zeros((2, size, 1))
        for (strike, sigma, years, seed), price, doubt in zip(cases, prices, doubts, strict=True):
            price_call(ONE, THREADS, (spot, strike, rate, sigma, years, paths, seed, price, doubt))
        return prices.get()[:, 0]

    return lambda: mtc.sweep(app.price_call, table, seed=0).price.to_numpy(), loop, 1e-5


def ising(cupy, app, size=16, rounds=80):
    (advance,) = raw_kernels(cupy, app, "advance")
    betas = list(np.tile(1 / app.TEMPERATURES, size).astype(float32))
    replicas, sweeps = list(np.arange(len(betas), dtype=int32)), int32(app.SWEEPS)
    pairings = [list(app.partners(size, turn).astype(int32)) for turn in (0, 1)]

    def loop():
        old, new = map(list, cupy.ones((2, len(betas), app.SIDE**2), np.int8))
        tallies = cupy.zeros((len(betas), 2))
        tally = list(tallies)
        for turn, weight in zip(np.arange(rounds, dtype=int32), app.weights(rounds), strict=True):
            for i, j in zip(replicas, pairings[turn % 2], strict=True):
                pair = (old[i], old[j], i, j, betas[i], betas[j])
                advance(ONE, THREADS, (*pair, sweeps, turn, weight, tally[i], new[i]))
            old, new = new, old
        return tallies.get().reshape(size, -1, 2)

    return lambda: app.simulate(size, rounds), loop, 1e-9


def dynamics(cupy, app, size=256, samples=2):
    drift, kick, measure = raw_kernels(cupy, app, "drift", "kick", "measure")
    start = app.crystals(np.linspace(0.5, 2.5, size))
    atoms, box, dt, half = int32(app.ATOMS), float64(app.BOX), float64(app.DT), float64(app.DT / 2)
    kicks = [dt] * (app.STEPS_PER_SAMPLE - 1) + [half]

    def loop():
        positions, velocities = (cupy.asarray(state) for state in start)
        energies = cupy.zeros((samples + 1, size, 2))
        for system, (x, v) in enumerate(zip(positions, velocities, strict=True)):
            measure(ONE, THREADS, (x, v, atoms, box, energies[0, system]))
            for sample in range(1, samples + 1):
                kick(ONE, THREADS, (x, v, atoms, box, half))
                for length in kicks:
                    drift(ONE, THREADS, (x, v, atoms, dt))
                    kick(ONE, THREADS, (x, v, atoms, box, length))
                measure(ONE, THREADS, (x, v, atoms, box, energies[sample, system]))
        return energies.get()

    return lambda: app.simulate(*start, samples), loop, 1e-6


def alignment(cupy, app, size=20_000):
    (local_score,) = raw_kernels(cupy, app, "local_score")
    query, reads = app.sequences(size)
    costs = tuple(map(int32, (reads.shape[1], app.MATCH, app.MISMATCH, app.GAP)))
    block, shared = (len(query),), 2 * 4 * len(query)

    def loop():
        letters, scores = cupy.asarray(query), cupy.zeros((size, 1), int32)
        for read, score in zip(cupy.asarray(reads), scores, strict=True):
            local_score(ONE, block, (letters, read, *costs, score), shared_mem=shared)
        return scores.get()[:, 0]

    return lambda: app.score_all(query, reads).result(), loop, 0


def signals(cupy, app, size=24):
    fir, histogram, add = raw_kernels(cupy, app, "fir", "histogram", "add")
    sounds = np.random.default_rng(0).normal(0, 6000, (size, app.FRAMES * app.SAMPLES))
    files = [app.frames_of(sound.astype(np.int16)).copy() for sound in sounds]
    order, samples = int32(app.ORDER), int32(app.SAMPLES)
    bins, each_bin = (float64(app.LOW), float64(app.HIGH), int32(app.BINS)), (app.BINS,)

    def ours():
        return mtc.gather([app.count_levels(frames) for frames in files]).reduce(app.add).result()

    def loop():
        taps, filtered = cupy.asarray(app.TAPS), cupy.zeros(app.SAMPLES)
        total = cupy.zeros(app.BINS, np.uint64)
        for frames in files:
            zeros = cupy.zeros((len(frames), app.BINS), np.uint64)
            for frame, counts in zip(cupy.asarray(frames), zeros, strict=True):
                fir(ONE, THREADS, (frame, taps, order, samples, filtered))
                histogram(ONE, THREADS, (filtered, samples, *bins, counts))
                add(ONE, each_bin, (total, counts, total))
        return total.get()

    return ours, loop, 0


def kmeans(cupy, app, size=400):
    (lloyd,) = raw_kernels(cupy, app, "lloyd")
    points, starts = app.problem(size)
    sizes = tuple(map(int32, (*points.shape, app.CLUSTERS)))

    def loop():
        data, labels = cupy.asarray(points), cupy.zeros(len(points), int32)
        inertias, moves = cupy.zeros((size, 1)), cupy.zeros((size, 1), int32)
        states = list(zip(cupy.asarray(starts), inertias, moves, strict=True))
        running = np.arange(size)
        while running.size:
            for _ in range(app.STEPS_PER_CHECK):
                moves.fill(0)
                for start in running.tolist():
                    centres, inertia, moved = states[start]
                    lloyd(ONE, THREADS, (data, *sizes, centres, labels, inertia, moved))
            running = np.flatnonzero(moves.get())
        return inertias.get()[:, 0]

    return lambda: app.fit(points, starts).result().inertia, loop, 1e-9


def evolution(cupy, app, size=128):
    names = ("convolve", "pool", "dense", "softmax_loss")
    convolve, pool, dense, softmax_loss = raw_kernels(cupy, app, *names)
    images, labels = app.strokes(32)
    populations = [app.founders(app.POPULATION, seed) for seed in range(size)]
    count, widths = (
        int32(len(images)),
        (app.FILTERS * (app.SIDE - 2) ** 2, app.FEATURES, app.CLASSES),
    )

    def ours():
        scored = [app.score(genomes, images, labels) for genomes in populations]
        return np.concatenate([losses.result() for losses in scored])

    def loop():
        pixels, classes = cupy.asarray(images), cupy.asarray(labels)
        maps, features, logits = (cupy.zeros((len(images), width), float32) for width in widths)
        genomes = cupy.asarray(np.concatenate(populations))
        losses = cupy.zeros((len(genomes), 1), float32)
        for genome, loss in zip(genomes, losses, strict=True):
            convolve(ONE, THREADS, (genome, pixels, count, maps))
            pool(ONE, THREADS, (maps, count, features))
            dense(ONE, THREADS, (genome, features, count, logits))
            softmax_loss(ONE, THREADS, (logits, classes, count, loss))
        return losses.get()[:, 0]

    return ours, loop, 1e-5


CASES = (options, ising, dynamics, alignment, signals, kmeans, evolution)


def measure(cupy, case):
    ours, loop, tolerance = case(cupy, importlib.import_module(f"apps.{case.__name__}"))
    seconds, result = timed(ours)
    loop_seconds, expected = timed(loop, repeats=2)
    np.testing.assert_allclose(result, expected, rtol=tolerance)
    work = f"{case.__name__}, GPU stages, verified"
    return Row(work, 1 / seconds, "runs/s", "CuPy loop", 1 / loop_seconds, at_least=3)


def rows():
    if not has_gpu():
        return
    import cupy

    failures = []
    with mtc.Engine(gpus=1):
        for case in CASES:
            try:
                yield measure(cupy, case)
            except Exception as error:
                error.add_note(f"In the app {case.__name__}")
                failures.append(error)
    if failures:
        raise ExceptionGroup("Some apps failed", failures)
