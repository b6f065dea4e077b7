import sys
from pathlib import Path

import numpy as np
import pytest

from mtc.cluster import sources
from mtc.cluster.parcels import Packer, Unpacker
from mtc.cluster.sources import Sources
from mtc.model.batch import Batch, Column, Constant
from mtc.model.blobs import BLOB_BYTES, Blob
from mtc.model.messages import Order
from mtc.model.packing import pack, unpack
from mtc.model.task import Function, Task


class Wire:
    def __init__(self, budget=100 * BLOB_BYTES):
        self.packer, self.node = Packer(budget, Sources()), Unpacker()

    def send(self, *constants, code="", path=()):
        """Returns the bytes that it took. `batch` is then what arrived."""
        task = Task("t", "function", "t", "t", Function(code, path))
        columns = tuple(Column(Constant(value)) for value in constants)
        frames, blobs = self.packer.pack(
            [Order(1, "n1/cpu:0", [Batch(task, np.arange(3), columns)], [])]
        )
        frames += [blob.view for blob in blobs]
        self.batch = self.node.unpack(frames)[0].batches[0]
        return sum(map(len, frames))

    @property
    def values(self):
        return [column.values.value for column in self.batch.columns]

    @property
    def blobs_kept(self):
        return sum(isinstance(item, Blob) for item in self.node.kept.values())


def blob(fill, size=1):
    return Blob.of(bytes([fill]) * size * BLOB_BYTES)


@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_a_shared_array_goes_once(size):
    wire, array = Wire(), np.arange(size, dtype=float)
    packed = pack(array)
    assert wire.send(packed) > array.nbytes
    assert wire.send(packed) < 2000
    np.testing.assert_array_equal(unpack(wire.values[0]), array)


def test_code_goes_once():
    wire, code = Wire(), "x" * 50_000
    assert wire.send(code=code) > 50_000
    assert wire.send(code=code) < 2000
    assert wire.batch.task.code.packed == code


def test_a_node_keeps_the_latest_within_its_budget_and_gets_the_others_again():
    wire, blobs = Wire(budget=2 * BLOB_BYTES), [blob(fill) for fill in range(3)]
    for index, sent in [(0, True), (1, True), (0, False), (2, True), (0, False), (1, True)]:
        assert (wire.send(blobs[index]) > BLOB_BYTES) == sent
        assert wire.values[0].view[-1] == index
        assert wire.blobs_kept <= 2


def test_what_is_in_use_stays_though_it_is_over_the_budget():
    wire, large = Wire(budget=BLOB_BYTES), [blob(1, 3), blob(2, 3)]
    wire.send(*large)
    assert wire.send(*large) < 2000


def test_a_node_forgets_what_the_driver_has_dropped():
    wire, whole = Wire(), blob(1, 2)
    wire.send(blob(0), whole[:BLOB_BYTES])
    assert wire.send(whole[:BLOB_BYTES]) < 2000
    assert wire.blobs_kept == 1
    del whole
    wire.send()
    assert wire.blobs_kept == 0


def test_only_modules_that_differ_on_the_node_are_copied_and_each_goes_once(tmp_path):
    texts = {"same.py": "#" * 5000, "edited.py": "N = 1", "notes.txt": "", "data/x.py": ""}
    (tmp_path / "data").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    wire, path = Wire(), (str(tmp_path), np.__path__[0])
    wire.packer._sources.look_in(path)
    (tmp_path / "edited.py").write_text("N = 2")
    assert wire.send(path=path) > 5000
    assert wire.send(path=path) < 2000
    copies, *originals = wire.batch.task.code.path
    assert tuple(originals) == path
    assert {p.name: p.read_text() for p in Path(copies).iterdir()} == {"edited.py": "N = 1"}
    wire.node.copies.remove()


def test_imported_modules_come_first_when_a_folder_holds_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOST_BYTES", 150)
    monkeypatch.setitem(sys.modules, "used", sys)
    for name in ("a", "used", "z"):
        (tmp_path / f"{name}.py").write_text("#" * 100)
    found = Sources()
    found.look_in((str(tmp_path),))
    assert [list(source.files) for source in found.found] == [["used.py"]]
