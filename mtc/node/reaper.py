"""Outlives a node just long enough to end its workers and their children.

It reads "+PID" and "-PID" lines until the node closes the pipe or dies. It runs as a bare script,
so it imports nothing but the standard library.
"""

import contextlib
import os
import signal
import sys


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
