"""Each app against an answer that was reached some other way."""

import numpy as np
import pandas as pd
import pytest
import scipy.cluster.vq
import scipy.io.wavfile
import scipy.signal
import scipy.spatial.distance
import scipy.special

import mtc
from apps import alignment, dynamics, evolution, ising, kmeans, options, signals


@pytest.fixture(scope="module", autouse=True)
def default_devices():
    with mtc.Engine():
        yield


def test_options_match_black_scholes():
    textbook = pd.DataFrame({"strike": [40], "volatility": [0.2], "years": [0.5]})
    assert options.black_scholes(textbook, spot=42, rate=0.1)[0] == pytest.approx(4.76, abs=0.005)
    prices = options.price_all(options.contracts(256))
    misses = (prices.price - options.black_scholes(prices)) / prices.uncertainty
    assert prices.error.isna().all()
    assert abs(misses.mean()) < 0.25 and 0.8 < misses.std() < 1.2 and abs(misses).max() < 4.5


def test_ising_matches_onsager():
    critical = 2 / np.log(1 + np.sqrt(2))
    assert ising.onsager(critical + 1e-6) == pytest.approx(-np.sqrt(2), abs=1e-4)
    energy, exchanges = ising.simulate(ladders=2, rounds=200).mean(axis=0).T
    # Near the transition a small lattice differs from an infinite one, and is slow to settle.
    allowed = np.where(abs(ising.TEMPERATURES - critical) < 0.2, 0.07, 0.02)
    assert (abs(energy - ising.onsager(ising.TEMPERATURES)) < allowed).all()
    assert (exchanges > 0.02).all() and (exchanges < 0.9).all()


def test_dynamics_conserves_energy_as_it_changes_form():
    energies = dynamics.simulate(*dynamics.crystals(np.array([0.5, 2.0])), samples=6)
    total = energies.sum(axis=2)
    assert abs(total - total[0]).max() < 2e-3
    assert (energies[-1, :, 0] < 0.7 * energies[0, :, 0]).all()


def smith_waterman(query, read):
    best, previous = 0, [0] * (len(read) + 1)
    for letter in query:
        row = [0]
        for column, other in enumerate(read):
            paired = previous[column] + (2 if letter == other else -3)
            row.append(max(0, paired, previous[column + 1] - 4, row[-1] - 4))
        best, previous = max(best, *row), row
    return best


def test_alignment_matches_a_plain_smith_waterman():
    query, reads = alignment.sequences(120)
    expected = [smith_waterman(query.tobytes(), read.tobytes()) for read in reads]
    assert alignment.score_all(query, reads).result().tolist() == expected
    hits = alignment.search(query, reads)
    assert list(hits) == [0, 50, 100]
    for number, hit in hits.items():
        pairs = zip(hit.query, hit.read, strict=True)
        rescored = sum(-4 if "-" in (a, b) else 2 if a == b else -3 for a, b in pairs)
        assert hit.score == rescored == expected[number]
        assert hit.query.replace("-", "").encode() in query.tobytes()
        assert hit.read.replace("-", "").encode() in reads[number].tobytes()


def test_signals_match_scipy(tmp_path):
    counts = signals.analyse(3, tmp_path)
    taps = scipy.signal.firwin(signals.ORDER + 1, 0.1)
    sounds = [scipy.io.wavfile.read(path)[1] for path in tmp_path.glob("take-*.wav")]
    filtered = scipy.signal.lfilter(taps, 1, sounds)
    expected, _ = np.histogram(filtered, signals.BINS, (signals.LOW, signals.HIGH))
    assert len(sounds) == 3 and counts.tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
def test_kmeans_matches_scipy():
    points, starts = kmeans.problem(12)
    fits = kmeans.fit(points, starts).result()
    for start, centres, inertia in zip(starts, *fits, strict=True):
        expected, _ = scipy.cluster.vq.kmeans2(points, start, iter=100, minit="matrix")
        np.testing.assert_allclose(centres, expected, atol=1e-9)
        squares = scipy.spatial.distance.cdist(points, expected, "sqeuclidean")
        assert inertia == pytest.approx(squares.min(axis=1).sum())


def forward(genome, images, labels):
    filters, classes = genome[:40].reshape(4, 10), genome[40:].reshape(4, 17)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(1, 2))
    maps = np.einsum("nyxij,fij->nfyx", windows, filters[:, :9].reshape(4, 3, 3))
    maps = np.maximum(maps + filters[:, 9, None, None], 0)
    features = maps.reshape(-1, 4, 2, 4, 2, 4).max(axis=(3, 5)).reshape(-1, 16)
    logits = features @ classes[:, :16].T + classes[:, 16]
    return -scipy.special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def test_evolution_learns_and_matches_a_numpy_forward_pass():
    images, labels = evolution.strokes(16)
    genomes, losses = evolution.evolve(2, images, labels, generations=20)
    expected = [forward(genome.astype(float), images, labels) for genome in genomes]
    np.testing.assert_allclose(losses, expected, rtol=1e-4, atol=1e-5)
    assert losses.min() < 0.5 * np.log(4)
