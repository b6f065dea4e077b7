"""Stands in for an instrument's program: writes a WAV file of a tone in noise."""

import argparse
import wave

import numpy as np

RATE = 44_100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--samples", type=int, required=True)
    parser.add_argument("path")
    arguments = parser.parse_args()

    random = np.random.default_rng(arguments.seed)
    phase = 2 * np.pi * random.uniform(200, 1000) * np.arange(arguments.samples) / RATE
    signal = 8000 * np.sin(phase) + random.normal(0, 3000, arguments.samples)
    with wave.open(arguments.path, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(signal.clip(-32768, 32767).astype(np.int16).tobytes())


if __name__ == "__main__":
    main()
