"""Filters sound files and counts their levels: a command feeds the GPU, and a tree adds up."""

import sys
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np

import mtc
from apps.launch import launch

SOURCE = Path(__file__).with_suffix(".cu")
RECORDER = Path(__file__).with_name("recorder.py")
FRAMES, SAMPLES = 512, 1024  # In a file, and in a frame.
ORDER = 64
LOW, HIGH, BINS = -16_000.0, 16_000.0, 32

# A windowed sinc that passes the lowest tenth of the band.
TAPS = np.sinc(0.1 * (np.arange(ORDER + 1) - ORDER / 2)) * np.hamming(ORDER + 1)
TAPS /= TAPS.sum()

fir = mtc.kernel(
    SOURCE, "fir", block=128, out={"filtered": SAMPLES}, shapes={"frame": ORDER + SAMPLES}
).partial(taps=TAPS, order=ORDER, samples=SAMPLES)
histogram = mtc.kernel(SOURCE, "histogram", block=128, out={"counts": BINS}).partial(
    samples=SAMPLES, low=LOW, high=HIGH, bins=BINS
)
add = mtc.kernel(SOURCE, "add", block=BINS, out={"sum": BINS})


@mtc.command(out={"sound": "{folder}/take-{seed}.wav"})
def record(folder: Path, seed: int, sound: Path) -> list[Any]:
    return [sys.executable, RECORDER, "--seed", seed, "--samples", FRAMES * SAMPLES, sound]


def frames_of(signal: np.ndarray) -> np.ndarray:
    padded = np.pad(signal, (ORDER, 0))
    return np.lib.stride_tricks.sliding_window_view(padded, ORDER + SAMPLES)[::SAMPLES]


@mtc.task
def read_frames(sound: Path) -> np.ndarray:
    with wave.open(str(sound)) as file:
        return frames_of(np.frombuffer(file.readframes(file.getnframes()), np.int16))


def count_levels(frames: Any) -> mtc.Future:
    return histogram.map(fir.map(frames)).reduce(add)


def analyse(files: int, folder: Path) -> np.ndarray:
    """How many filtered samples of all the files fall in each bin."""
    sounds = record.map(folder=folder, seed=range(files))
    # Each file goes on to the GPU as soon as it is written.
    per_file = [count_levels(frames.rows(FRAMES)) for frames in read_frames.map(sounds)]
    return mtc.gather(per_file).reduce(add).result()


def main(size: int) -> None:
    # In the working directory, which a cluster's nodes share.
    with tempfile.TemporaryDirectory(prefix="takes-", dir=".") as folder:
        counts = analyse(size, Path(folder).resolve())
    for level, count in zip(np.linspace(LOW, HIGH, BINS, endpoint=False), counts, strict=True):
        print(f"{level:7.0f} {count:10} {'#' * round(50 * int(count) / int(counts.max()))}")


if __name__ == "__main__":
    launch(main, __doc__, size=8, unit="files to record")
