"""The socket on which an engine answers `mtc top`.

The engine only ever replies, without waiting, so a slow or absent viewer costs it nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from mtc.measure.status import Status

_REPLIES_PER_TURN = 8
_numbers = itertools.count()


def live_directory() -> Path:
    """A folder that only this user can enter.

    It doesn't follow TMPDIR or XDG_RUNTIME_DIR, which differ between a batch job and a login.
    """
    directory = Path(os.environ.get("MTC_LIVE_DIR") or f"/tmp/mtc-live-{os.getuid()}").absolute()
    directory.mkdir(mode=0o700, exist_ok=True)
    facts = directory.lstat()
    if facts.st_uid != os.getuid() or facts.st_mode & 0o077 or not stat.S_ISDIR(facts.st_mode):
        raise PermissionError(
            f"{directory} is not a folder of yours alone. Set MTC_LIVE_DIR to one with mode 700."
        )
    return directory


def running_engines() -> list[tuple[int, Path]]:
    """The process id and socket of each, newest first. Sockets of killed engines are removed."""
    found = []
    for path in live_directory().glob("[0-9]*-[0-9]*.mtc"):
        pid = int(path.stem.partition("-")[0])
        try:
            os.kill(pid, 0)
            found.append((path.stat().st_mtime, pid, path))
        except (ProcessLookupError, PermissionError, FileNotFoundError):
            path.unlink(missing_ok=True)
    return [(pid, path) for _, pid, path in sorted(found, reverse=True)]


class Feed:
    def __init__(self) -> None:
        running_engines()
        self._path = live_directory() / f"{os.getpid()}-{next(_numbers)}.mtc"
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = 0
        self._socket.hwm = 4
        try:
            self._socket.bind(f"ipc://{self._path}")
        except zmq.ZMQError as error:
            self._context.destroy()
            raise OSError(f"{error}. Set MTC_LIVE_DIR to a short path on a local disk.") from None

    def serve(self, status: Callable[[], Status]) -> None:
        viewers: list[bytes] = []
        with contextlib.suppress(zmq.Again):
            while len(viewers) < _REPLIES_PER_TURN:
                viewers.append(self._socket.recv_multipart(zmq.NOBLOCK)[0])
        if viewers:
            script = Path(sys.argv[0]).name if sys.argv else ""
            reply = json.dumps({"pid": os.getpid(), "script": script, **status()}).encode()
            for viewer in viewers:
                self._socket.send_multipart([viewer, reply], zmq.NOBLOCK)

    def close(self) -> None:
        self._context.destroy()
        self._path.unlink(missing_ok=True)


def ask(path: Path, timeout: float) -> dict[str, Any] | None:
    """An engine's `Status`, with its `pid` and `script`. None if it doesn't answer in time."""
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
    with context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.connect(f"ipc://{path}")
        socket.send(b"status")
        for _ in range(max(round(timeout * 10), 1)):
            if socket.poll(100):
                return dict(json.loads(socket.recv()))
            if not path.exists():
                break
    return None
