"""Evolves small convolutional networks: the CPUs breed one island while the GPU scores another."""

from pathlib import Path
from typing import Any

import numpy as np

import mtc
from apps.launch import launch

SOURCE = Path(__file__).with_suffix(".cu")
SIDE, FILTERS, FEATURES, CLASSES = 10, 4, 16, 4
GENES = FILTERS * (3 * 3 + 1) + CLASSES * (FEATURES + 1)
POPULATION = 64

convolve = mtc.kernel(
    SOURCE,
    "convolve",
    block=128,
    out={"maps": lambda count: (count, FILTERS, SIDE - 2, SIDE - 2)},
    shapes={"genome": GENES, "images": lambda count: (count, SIDE, SIDE)},
)
pool = mtc.kernel(SOURCE, "pool", block=128, out={"features": lambda count: (count, FEATURES)})
dense = mtc.kernel(SOURCE, "dense", block=128, out={"logits": lambda count: (count, CLASSES)})
softmax_loss = mtc.kernel(SOURCE, "softmax_loss", block=128, out={"loss": ()})


def score(genomes: Any, images: np.ndarray, labels: np.ndarray) -> mtc.FutureArray:
    """Each genome's loss."""
    maps = convolve.partial(images=images).map(genomes, count=len(images))
    logits = dense.map(genomes, pool.map(maps, count=len(images)), count=len(images))
    return softmax_loss.partial(labels=labels).map(logits, count=len(images))


@mtc.task
def breed(genomes: np.ndarray, losses: np.ndarray, seed: tuple[int, int]) -> np.ndarray:
    """The best genome as it is, and mutants of the mean of the best quarter."""
    parents = genomes[np.argsort(losses)[: len(genomes) // 4]]
    children = np.random.default_rng(seed).normal(parents.mean(axis=0), 0.25, genomes.shape)
    children[0] = parents[0]
    return children.astype(np.float32)


def founders(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(0, 0.3, (count, GENES)).astype(np.float32)


def evolve(
    islands: int, images: np.ndarray, labels: np.ndarray, generations: int = 30
) -> tuple[np.ndarray, np.ndarray]:
    """The last generation of all the islands, and its losses."""
    finals = []
    for island in range(islands):
        genomes: Any = founders(POPULATION, island)
        losses = score(genomes, images, labels)
        for generation in range(generations):  # Nothing waits here, so the islands overlap.
            genomes = breed(genomes, losses, (island, generation))
            losses = score(genomes.rows(POPULATION), images, labels)
        finals.append((genomes, losses))
    return (
        np.concatenate([genomes.result() for genomes, _ in finals]),
        np.concatenate([losses.result() for _, losses in finals]),
    )


def strokes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images of a stroke in one of four directions, and the directions."""
    random = np.random.default_rng(0)
    images = random.normal(0, 0.1, (count, SIDE, SIDE)).astype(np.float32)
    labels = np.arange(count, dtype=np.int32) % CLASSES
    directions = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
    for image, direction in zip(images, directions[labels], strict=True):
        rows, columns = (random.integers(3, SIDE - 3, 2) + np.outer(range(-3, 4), direction)).T
        image[rows, columns] += 1
    return images, labels


def main(size: int) -> None:
    _, losses = evolve(size, *strokes(32))
    print(f"Best loss of {losses.size} networks: {losses.min():.3f}")
    print(f"Guessing would give {np.log(CLASSES):.3f}")


if __name__ == "__main__":
    launch(main, __doc__, size=4, unit=f"islands of {POPULATION} networks")
