"""From a script's first `mtc.kernel` to its last result, with an empty cache and a full one."""

import os
import tempfile
from unittest import mock

from tests.benchmarks.corners import SCALE
from tests.benchmarks.harness import Row
from tests.benchmarks.startup import in_fresh_process

SCRIPT = """
import time, mtc
began = time.perf_counter()
kernels = [mtc.kernel({source!r} % n, block=32, out={{"y": 1}}) for n in range({count})]
with mtc.Engine(progress=False):
    futures = [kernel([1], 1) for kernel in kernels]
    assert [future.result()[0] - 1 for future in futures] == list(range({count}))
    print(time.perf_counter() - began)
"""


def rows():
    for name, count in (("One kernel", 1), ("Fifty kernels", 50)):
        script = SCRIPT.format(source=SCALE, count=count)
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, MTC_CACHE_DIR=cache),
        ):
            for state in ("empty", "full"):
                yield Row(f"{name}, with the cache {state}", in_fresh_process(script)[0], "s")
