"""Messages of several frames on a ZeroMQ socket.

pyzmq's own functions for them take twice as long, mostly over their enums.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import zmq

_EVENTS, _READABLE, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE)


def send(socket: zmq.Socket[bytes], frames: Sequence[Any]) -> None:
    for frame in frames[:-1]:
        socket.send(frame, _MORE, copy=False)
    socket.send(frames[-1], copy=False)


def receive(socket: zmq.Socket[bytes]) -> list[memoryview]:
    frames = [socket.recv(copy=False)]
    while frames[-1].more:
        frames.append(socket.recv(copy=False))
    return [frame.buffer for frame in frames]


def has_message(socket: zmq.Socket[bytes]) -> bool:
    """Only after this gives False does the socket's descriptor tell of the next message."""
    return bool(socket.get(_EVENTS) & _READABLE)  # type: ignore[operator]
