"""Searches DNA reads for a query: the GPU scores them all, and the CPUs align the few hits."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import mtc
from apps.launch import launch

MATCH, MISMATCH, GAP = 2, -3, -4
THRESHOLD = 50
LETTERS = np.frombuffer(b"ACGT", np.uint8)

local_score = mtc.kernel(
    Path(__file__).with_suffix(".cu"),
    block=lambda query: query.size,
    shared_bytes=lambda query: 2 * 4 * query.size,
    out={"score": ()},
    shapes={"read": lambda length: length},
).partial(match=MATCH, mismatch=MISMATCH, gap=GAP)


class Alignment(NamedTuple):
    score: int
    query: str
    read: str


@mtc.task
def align(query: np.ndarray, read: np.ndarray) -> Alignment:
    """The best local alignment itself. It needs the whole matrix, which the kernel never keeps."""
    pairs = np.where(query[:, np.newaxis] == read, MATCH, MISMATCH)
    scores = np.zeros((len(query) + 1, len(read) + 1), int)
    slope = GAP * np.arange(len(read))
    for row, pair in enumerate(pairs):
        downward = np.maximum(scores[row, :-1] + pair, scores[row, 1:] + GAP).clip(min=0)
        # Gaps along the row are a running maximum, once their cost is taken out.
        scores[row + 1, 1:] = np.maximum.accumulate(downward - slope) + slope

    i, j = divmod(int(scores.argmax()), len(read) + 1)
    top, bottom = "", ""
    while scores[i, j]:
        paired = scores[i, j] == scores[i - 1, j - 1] + pairs[i - 1, j - 1]
        up = paired or scores[i, j] == scores[i - 1, j] + GAP
        left = paired or not up
        top = (chr(query[i - 1]) if up else "-") + top
        bottom = (chr(read[j - 1]) if left else "-") + bottom
        i, j = i - int(up), j - int(left)
    return Alignment(int(scores.max()), top, bottom)


def score_all(query: np.ndarray, reads: np.ndarray) -> mtc.FutureArray:
    return local_score.partial(query=query, length=reads.shape[1]).map(read=reads)


def search(query: np.ndarray, reads: np.ndarray) -> dict[int, Alignment]:
    """The alignment of each read that scores at least THRESHOLD, by its number."""
    with mtc.stage("filter"):
        hits = np.flatnonzero(score_all(query, reads).result() >= THRESHOLD)
    with mtc.stage("refine"):
        alignments = align.partial(query=query).map(read=reads[hits])
    return dict(zip(hits.tolist(), alignments.result(), strict=True))


def sequences(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A query, and random reads of which every fiftieth holds a mutated copy of it."""
    random = np.random.default_rng(0)
    query, reads = random.choice(LETTERS, 64), random.choice(LETTERS, (count, 150))
    for read in reads[::50]:
        copy = np.where(random.random(len(query)) < 0.08, random.choice(LETTERS, len(query)), query)
        copy = np.delete(copy, random.integers(len(copy)))
        copy = np.insert(copy, random.integers(len(copy)), random.choice(LETTERS))
        start = random.integers(len(read) - len(copy))
        read[start : start + len(copy)] = copy
    return query, reads


def main(size: int) -> None:
    hits = search(*sequences(size))
    print(f"{len(hits)} of {size} reads score {THRESHOLD} or more")
    for number in sorted(hits, key=lambda number: -hits[number].score)[:3]:
        print("read {}, score {}\n  {}\n  {}".format(number, *hits[number]))


if __name__ == "__main__":
    launch(main, __doc__, size=2000, unit="reads to search")
