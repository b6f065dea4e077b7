import contextlib
import os
import signal
import weakref

import numpy as np
import pytest

from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.node.channel import Channel


@pytest.fixture(params=["in memory", "on disk"])
def ends(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr("mtc.model.segments._memfd_create", None)
    near, far = Channel.pair()
    with contextlib.closing(near), contextlib.closing(far):
        yield near, far


def file_bytes(sender):
    return os.fstat(sender.descriptors[1]).st_size


def test_messages_of_any_size_wait_in_order_for_a_busy_reader(ends):
    near, far = ends
    random = np.random.default_rng(0)
    for _ in range(200):  # Past the point where the count of messages wraps.
        sizes = random.choice([0, 1, 1000, 100_000], (random.integers(1, 5), 3))
        messages = [[random.random(size) for size in three] for three in sizes]
        for message in messages:
            near.send(message)
        for message in messages:
            assert all(map(np.array_equal, far.receive(), message))
        assert far.receive() is None
    assert file_bytes(near) < 4 * 3 * 800_000 + 10_000


def test_a_message_that_is_unread_is_not_written_over(ends):
    near, far = ends
    near.send("first")
    for number in range(300):
        near.send(str(number))
        assert far.receive() == (str(number - 1) if number else "first")


def test_a_very_large_message_leaves_no_memory_behind(ends):
    near, far = ends
    near.send(np.ones(5_000_000))
    assert far.receive().sum() == 5_000_000
    near.tidy()
    assert file_bytes(near) < 100


def test_a_blob_is_kept_until_the_other_end_has_opened_it():
    near, far = Channel.pair()
    blob = Blob.of(np.full(BLOB_BYTES, 7, np.uint8))
    alive = weakref.ref(blob)
    near.send([blob])
    del blob
    near.tidy()
    assert alive()
    (borrowed,) = far.receive()
    near.tidy()
    assert not alive() and (borrowed.view == 7).all()
    near.close()
    far.close()


def test_what_was_sent_outlives_its_sender():
    near, far = Channel.pair()
    near.send("last words")
    near.close()
    far.send("to nobody")
    assert far.receive() == "last words"
    with pytest.raises(EOFError):
        far.receive()
    far.close()


def test_sending_to_a_closed_end_raises_no_signal():
    near, far = Channel.pair()
    far.close()
    signals = []
    before = signal.signal(signal.SIGPIPE, lambda *_: signals.append(True))
    with contextlib.closing(near):
        near.send("to nobody")
    signal.signal(signal.SIGPIPE, before)
    assert not signals
