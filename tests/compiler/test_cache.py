import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from mtc.compiler import describe, nvrtc
from mtc.compiler.cache import cached, path_of
from tests.compiler.launching import OnCpu

SOURCE = "__global__ void k(int* out) { *out = 7; }"
SCRIPT = f"""
import sys
from mtc.compiler import describe
from tests.compiler.launching import OnCpu
OnCpu(describe({SOURCE!r}))
print([name for name in ("tree_sitter", "cuda") if name in sys.modules])
"""


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MTC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def value_of(source, **options):
    out = np.zeros(1, np.int32)
    OnCpu(describe(source, **options))(out)
    return out[0]


def test_of_many_processes_one_compiles_and_the_rest_import_no_compiler(tmp_path, monkeypatch):
    compiler = tmp_path / "counting-c++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> "$0.log"\nexec {shutil.which("c++")} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    command = [sys.executable, "-c", SCRIPT]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(5)]
    imported = [process.communicate()[0].strip() for process in processes]
    assert imported.count("[]") == 4
    assert [process.returncode for process in processes] == [0] * 5
    assert (tmp_path / "counting-c++.log").read_text().count("-shared") == 1


def test_edited_and_newly_shadowing_headers_recompile(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    source = tmp_path / "k.cu"
    source.write_text('#include "outer.h"\n__global__ void k(int* out) { *out = VALUE; }')
    for value, header in enumerate(["lib/inner.h", "lib/inner.h", "inner.h"]):
        (tmp_path / header).write_text(f"#define VALUE {value}")
        assert value_of(source, flags=["-I", str(tmp_path / "lib")]) == value


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: b"\xff" + data[1:]])
def test_damaged_entries_are_built_again(cache, damage):
    value_of(SOURCE)
    entries = list(cache.glob("mtc-????????*"))
    for entry in entries:
        entry.write_bytes(damage(entry.read_bytes()))
    assert (len(entries), value_of(SOURCE)) == (2, 7)


def test_only_our_own_files_that_have_long_been_unused_are_pruned(cache):
    def grow_old(days):
        for path in cache.iterdir():
            os.utime(path, (time.time(), path.stat().st_mtime - days * 86400))

    for name in ("used", "unused"):
        cached((name,), name.encode)
    abandoned, foreign = path_of(("crashed",)).with_suffix(".lock"), cache / ("0" * 32)
    abandoned.touch()
    foreign.touch()
    grow_old(20)
    assert cached(("used",), pytest.fail) == b"used"
    cached(("new",), bytes)
    assert path_of(("unused",)).exists()
    grow_old(20)
    cached(("newer",), bytes)
    kept = [path_of((name,)) for name in ("used", "new", "newer")]
    assert set(cache.iterdir()) == {*kept, foreign, cache / "mtc-pruned"}


@pytest.mark.skipif(not nvrtc.toolchain().version, reason="needs NVRTC")
def test_describing_a_kernel_leaves_the_cuda_driver_alone(monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "libs")
    script = f"from mtc.compiler import describe; describe({SOURCE!r})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"libnvrtc" in done.stderr
    assert b"libcuda.so" not in done.stderr


def test_an_unwritable_cache_only_warns(cache):
    cache.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="can't be written.*MTC_CACHE_DIR"):
        assert value_of(SOURCE) == 7
