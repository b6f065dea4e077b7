"""The checksum that devices take, run through the real sweep."""

import numpy as np

from mtc.devices.cpu import Cpu
from mtc.node.kernels.table import Operation, Span, Table


def checksums(rows):
    cpu, sums = Cpu(0, 1, False), np.zeros(len(rows), np.uint64)
    padded = np.zeros((len(rows), 64), np.uint8)
    padded[:, : rows.shape[1]] = rows
    addresses = padded.ctypes.data + 64 * np.arange(len(rows))
    span = Span(
        Operation.SUM,
        len(rows),
        addresses,
        rows.shape[1],
        sums.ctypes.data + 8 * np.arange(len(rows)),
    )
    Table().run_once([span], cpu, cpu.streams()[0])
    return sums.tolist()


def test_it_changes_with_any_one_byte():
    for length in (1, 7, 8, 13, 40):
        base = np.random.default_rng(length).integers(256, size=length, dtype=np.uint8)
        changed = np.tile(base, (length, 255, 1))
        for at in range(length):
            changed[at, :, at] ^= np.arange(1, 256, dtype=np.uint8)
        sums = checksums(np.vstack([base, changed.reshape(-1, length)]))
        assert len(set(sums)) == len(sums)


def test_it_depends_on_position():
    for word in (np.uint32, np.uint64):
        one_hot = np.eye(64 // np.dtype(word).itemsize, dtype=word)
        assert len(set(checksums(one_hot.view(np.uint8)))) == len(one_hot)
