"""A test device that defers its work, and interleaves its streams in any legal order.

A synchronous back end hides a missing event or an early free. Here nothing runs until an event is
polled, freed memory is overwritten, and the calls of one launch go in a random order unless they
wait for each other.
"""

import collections
import ctypes
import gc
import os
import random
import time
import weakref

import numpy as np

from mtc.devices.backend import Memory
from mtc.devices.cpu import Cpu, CpuStream


class Event:
    def __init__(self, device):
        self.device, self.time = device, None

    def done(self):
        if self.time is None:
            self.device.advance()
        return self.time is not None

    def since(self, earlier):
        return self.time - earlier.time


class Stream:
    """Its queue holds bare addresses, as a GPU's does, so it keeps no memory alive."""

    def __init__(self, device, urgent=None):
        self.device, self.queue, self.urgent = device, collections.deque(), urgent
        device.every_stream.append(self)

    def upload(self, address, source):
        self.queue.append((ctypes.memmove, address, source.ctypes.data, source.nbytes))

    def download(self, target, address):
        self.queue.append((ctypes.memmove, target.ctypes.data, address, target.nbytes))

    def zero(self, address, nbytes):
        self.queue.append((ctypes.memset, address, 0, nbytes))

    def sweep(self, *arguments):
        self.queue.append((self.device.direct.sweep, *arguments))

    def mark(self):
        event = Event(self.device)
        self.queue.append((lambda: setattr(event, "time", time.perf_counter()),))
        return event

    def wait(self, event):
        self.queue.append(event)

    def can_go(self):
        return self.queue and not (isinstance(self.queue[0], Event) and self.queue[0].time is None)


class Kernel:
    def __init__(self, direct, device):
        self.direct, self.device = direct, device
        self.prepare, self.fault_text = direct.prepare, direct.fault_text

    def launch(self, stream, part, launch, tickets):
        pieces = [launch]
        if not launch.waits:
            step, end = -(-launch.calls // 8), launch.first + launch.calls
            firsts = range(launch.first, end, step)
            pieces = [launch._replace(first=at, calls=min(step, end - at)) for at in firsts]
            self.device.random.shuffle(pieces)
        stream.queue += [(self.direct.launch, None, part, piece, tickets) for piece in pieces]


class Shuffler(Cpu):
    overlaps = True
    reads_host_memory = False

    def __init__(self, running_address, slots, sanitize):
        # Calls of several orders run at once, so as on a GPU a crash names none of them.
        self.unread = ctypes.c_int64()
        super().__init__(ctypes.addressof(self.unread), slots, sanitize)
        self.random = random.Random(os.environ.get("MTC_TEST_SEED", "0"))
        self.direct = CpuStream()
        self.every_stream = []
        self.places = {
            half: [Stream(self, Stream(self)) for _ in range(slots)] for half in (None, 0, 1)
        }
        self.graveyard = collections.deque(maxlen=64)

    def advance(self):
        for _ in range(self.random.randint(1, 8)):
            if ready := [stream for stream in self.every_stream if stream.can_go()]:
                work = self.random.choice(ready).queue.popleft()
                if not isinstance(work, Event):
                    work[0](*work[1:])

    def pinned(self, nbytes):
        return self.allocate(nbytes).array

    def allocate(self, nbytes):
        address, block = super().allocate(nbytes)
        block[:] = 0xEE
        owner = (ctypes.c_uint8 * nbytes).from_address(address)
        weakref.finalize(owner, self.bury, block)
        return Memory(address, np.frombuffer(owner, np.uint8))

    def bury(self, block):
        block[:] = 0xDD
        self.graveyard.append(block)

    def can_split(self):
        return True

    def streams(self, half=None):
        return self.places[half]

    def load(self, program):
        return Kernel(super().load(program), self)

    def expect(self, ids, seconds):
        pass


class SmallCard(Shuffler):
    """It passes for a GPU of 100 MB."""

    used = 0

    def bury(self, block):
        pass

    def give_back(self, nbytes):
        self.used -= nbytes

    def allocate(self, nbytes):
        if self.used + nbytes > 100e6:
            gc.collect()  # As CuPy's pool does.
        if self.used + nbytes > 100e6:
            raise MemoryError
        memory = super().allocate(nbytes)
        self.used += nbytes
        weakref.finalize(memory.array.base, self.give_back, nbytes)
        return memory
