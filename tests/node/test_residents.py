import numpy as np

from mtc.model.blobs import Blob
from mtc.node.kernels.residents import SharedArrays


def blobs(name, count, nbytes):
    return [Blob(f"{name}{n}", np.broadcast_to(np.uint8(0), nbytes)) for n in range(count)]


def test_arrays_go_together_the_first_time_only_and_never_pin_much_memory():
    shared = SharedArrays(backend=None)
    assert len(shared.passing(blobs("a", 8, 1 << 20))) == 8
    assert not shared.passing(blobs("a", 8, 1 << 20))
    assert not shared.passing(blobs("b", 256, 1 << 24))
