"""Finding GPUs, against a stand-in for the driver's library."""

import importlib.util
import subprocess

import pytest

import mtc
from mtc.node import discovery
from mtc.node.local import local_workers

# Like the real one, it lists the visible devices up to the first entry that it doesn't know.
LIBRARY = r"""
#include <cstdlib>
#include <cstring>
extern "C" {
int cuInit(int) { return getenv("BROKEN") ? 803 : 0; }
int cuDeviceGetCount(int* count) {
  char* listed = getenv("CUDA_VISIBLE_DEVICES");
  *count = listed ? 0 : 4;
  char* entry = listed ? strtok(listed, ",") : 0;
  for (; entry && *entry != '9' && *entry != '-'; entry = strtok(0, ",")) ++*count;
  return *count ? 0 : 100;
}
int cuDeviceGetName(char* name, int, int) { strcpy(name, "Test GPU"); return 0; }
int cuDriverGetVersion(int* version) { *version = 12080; return 0; }
}"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "libtest.so"
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=LIBRARY.encode(), check=True
    )
    return str(path)


@pytest.fixture(autouse=True)
def machine(library, monkeypatch):
    vendor = discovery.VENDORS[0]._replace(device_files=(library,), library=library)
    monkeypatch.setattr(discovery, "VENDORS", [vendor])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    discovery._probe.cache_clear()


@pytest.mark.parametrize(
    ("listed", "visible"),
    [
        (None, ["0", "1", "2", "3"]),
        ("", []),
        ("-1", []),
        ("9", []),
        ("2, 0", ["2", "0"]),
        ("1,-1,2", ["1"]),
        ("GPU-8932f937,MIG-c6d4f1ef", ["GPU-8932f937", "MIG-c6d4f1ef"]),
    ],
)
def test_each_worker_sees_its_own_entry_of_the_visible_devices(monkeypatch, listed, visible):
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    _, *gpus = local_workers(1, None, None, "", False)
    assert [spec.environment["CUDA_VISIBLE_DEVICES"] for spec in gpus] == visible
    assert [spec.device.name for spec in gpus] == [f"cuda:{n}" for n in range(len(visible))]


def test_one_card_may_have_two_workers():
    names = [spec.device.name for spec in local_workers(1, [1, 1], None, "n1", False)]
    assert names == ["n1/cpu:0", "n1/cuda:1", "n1/cuda:1.1"]


@pytest.mark.parametrize(
    ("trouble", "remedy"), [("driver", "nvidia-smi"), ("cupy", r"\.\[cuda12\]")]
)
def test_an_unusable_gpu_is_said_plainly(monkeypatch, trouble, remedy):
    if trouble == "driver":
        monkeypatch.setenv("BROKEN", "1")
    else:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.warns(RuntimeWarning, match=f"running on the CPU.*{remedy}"):
        assert len(local_workers(1, None, None, "", False)) == 1
    with pytest.raises(mtc.SiteError, match=remedy):
        mtc.Engine(gpus=1)
