"""Messages between a node and one of its workers.

A message is written to an anonymous file, and a few bytes on a socket say where. So sending never
waits for a reader that is busy, whatever the size, and needs no thread to carry on with it.
"""

from __future__ import annotations

import array
import collections
import contextlib
import os
import socket
import struct
from typing import Any

import numpy as np

from mtc.model.blobs import Blob
from mtc.model.indexing import Array
from mtc.model.segments import anonymous_file
from mtc.node.encoding import decode, encode

_NOTICE = struct.Struct("qq")  # Where a message starts, and how many frames it has.
_SIZE_BYTES = 8  # Their sizes come before them.
# A file begins with one byte, in which its reader counts the messages that it is done with.
_START, _COUNTS = 8, 256
_KEPT_BYTES = 1 << 24
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # A script may have let SIGPIPE end it.


class Channel:
    """One end. It owns three descriptors: the socket, the file that it writes, and the other."""

    def __init__(self, bell: int, outgoing: int, incoming: int) -> None:
        self.descriptors = bell, outgoing, incoming
        for descriptor in self.descriptors:
            os.set_inheritable(descriptor, False)
        self._bell, self._outgoing, self._incoming = socket.socket(fileno=bell), outgoing, incoming
        self._bell.setblocking(False)
        self._unread: collections.deque[list[Blob]] = collections.deque()  # What each borrows.
        self._sent = self._received = 0
        self._end = _START

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        with contextlib.ExitStack() as opened:
            one, other = map(opened.enter_context, socket.socketpair())
            there, back = (opened.enter_context(anonymous_file()) for _ in range(2))
            for file in (there, back):
                file.truncate(_START)
            ends = (one, there, back), (other, back, there)
            near, far = (cls(*(os.dup(part.fileno()) for part in end)) for end in ends)
        return near, far

    def fileno(self) -> int:
        """It is readable when a message has come, or the other end has closed."""
        return self._bell.fileno()

    def send(self, message: Any) -> None:
        """If the other end has closed, nothing happens: that is learnt by other means."""
        self.tidy()
        assert len(self._unread) < _COUNTS // 2, "a worker holds only a few orders"
        (head, *large), lent = encode(message)
        start, sizes = self._end, array.array("q", [len(head), *map(len, large)])
        for frame in (sizes.tobytes() + head, *large):
            self._write(frame)
        self._unread.append(lent)
        self._sent += 1
        with contextlib.suppress(ConnectionError):
            self._bell.send(_NOTICE.pack(start, len(sizes)), _NO_SIGNAL)

    def receive(self) -> Any:
        """The next message, or None if none has come. Raises `EOFError` if none ever will."""
        try:
            notice = self._bell.recv(_NOTICE.size)
        except BlockingIOError:
            return None
        except ConnectionError:
            notice = b""
        if not notice:
            raise EOFError
        at, count = _NOTICE.unpack(notice)
        sizes = array.array("q", os.pread(self._incoming, count * _SIZE_BYTES, at))
        at += count * _SIZE_BYTES
        frames = []
        for size in sizes:
            frames.append(self._read(at, size))
            at += size
        message = decode(frames)
        self._received += 1
        os.pwrite(self._incoming, bytes([self._received % _COUNTS]), 0)
        return message

    def tidy(self) -> None:
        """Let go of the messages that the other end has read."""
        if not self._unread:
            return
        unread = (self._sent - os.pread(self._outgoing, 1, 0)[0]) % _COUNTS
        while len(self._unread) > unread:
            self._unread.popleft()
        if not unread:
            if self._end > _KEPT_BYTES:
                os.ftruncate(self._outgoing, _START)
            self._end = _START

    def close(self) -> None:
        self._bell.close()
        os.close(self._outgoing)
        os.close(self._incoming)
        self._unread.clear()

    def _write(self, frame: Any) -> None:
        rest = memoryview(frame)
        while rest:
            written = os.pwrite(self._outgoing, rest, self._end)
            self._end += written
            rest = rest[written:]

    def _read(self, at: int, size: int) -> Array:
        frame, done = np.empty(size, np.uint8), 0
        while done < size:
            if not (read := os.preadv(self._incoming, [frame.data[done:]], at + done)):
                raise EOFError
            done += read
        return frame
