"""Keys, storage and the sharing out of stored calls, on generated inputs."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import mtc
from mtc.engine.journal import Journal, fingerprint
from mtc.engine.journal.database import PIECE_BYTES, Database, Listed
from mtc.engine.journal.fingerprints import Walk, small_array_fingerprint
from mtc.engine.journal.keys import Keys
from mtc.engine.journal.records import Encoded, Record, decode, encode
from mtc.engine.journal.shelf import Shelf
from mtc.model.arrays import Arrays, Snapshots
from mtc.model.batch import Batch, Column, Constant
from mtc.model.blobs import freeze
from mtc.model.indexing import ints, mix
from mtc.model.messages import JOURNAL, Order
from mtc.model.packing import pack
from mtc.model.task import Function, Task
from mtc.model.values import OUTPUT_BITS, Objects, Outputs
from mtc.scheduler.events import Commit

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
TASK = Task("abs", "function", "abs", "abs", Function(pack(abs), ()))

atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(0, 2).map(float),
    st.floats(allow_nan=False),
    st.text("a1", max_size=2),
    st.binary(max_size=2),
    st.integers(0, 2).map(np.int64),
    st.integers(0, 2).map(np.float32),
)
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text("ab", max_size=1), inner, max_size=2)
    ),
    max_leaves=5,
)


def keys_of(column, count):
    words = Keys().of(Batch(TASK, np.arange(count), (column,)), None).words
    return list(map(tuple, words.tolist()))


def same_pattern(one, other):
    """Whether the same rows are equal in both."""
    return [one.index(item) for item in one] == [other.index(item) for item in other]


@seeded
@given(st.lists(values, min_size=1, max_size=12))
def test_a_key_depends_on_its_own_value_alone(rows):
    cells = list(map(pack, rows))
    keys = keys_of(Column(cells), len(cells))
    assert keys == [keys_of(Column(Constant(cell)), 1)[0] for cell in cells]
    assert same_pattern(keys, list(map(repr, rows)))
    assert same_pattern(list(map(fingerprint, rows)), list(map(repr, rows)))


@seeded
@given(st.integers(-(2**64), 2**64), st.integers(1, 9), st.integers(-3, 3).filter(bool))
def test_a_range_is_keyed_as_its_numbers(start, count, step):
    rows = range(start, start + count * step, step)
    assert keys_of(Column(rows), count) == keys_of(Column(list(rows)), count)


shapes = st.sampled_from([(), (0,), (1,), (2, 1), (1, 2), (16,), (17,), (40,)])
ragged = st.lists(arrays.arrays("f8", shapes, elements=st.sampled_from([0.0, 1.0])), min_size=1)


@seeded
@given(ragged)
def test_arrays_are_keyed_by_shape_and_contents_however_they_are_batched(rows):
    snapshots = [(row.shape, row.tobytes()) for row in rows]
    for store in (list, lambda some: Arrays.of_snapshots(np.dtype("f8"), some)):
        keys = keys_of(Column(store(snapshots)), len(rows))
        assert keys == [keys_of(Column(store([each])), 1)[0] for each in snapshots]
        assert same_pattern(keys, snapshots)
    joined = Column(Snapshots.of_snapshots(np.dtype("f8"), snapshots))
    assert keys_of(joined[np.arange(len(rows))], len(rows)) == keys_of(Column(snapshots), len(rows))


@seeded
@given(arrays.arrays(arrays.scalar_dtypes() | st.just(np.dtype("i4,>f8")), shapes), st.booleans())
def test_the_short_cut_for_small_arrays_changes_no_key(array, transposed):
    packed = pack(array.T if transposed else array)
    assert small_array_fingerprint(packed) in (None, Walk({}).result(packed))


def test_plain_arrays_take_the_short_cut_and_arrays_of_paths_do_not():
    assert small_array_fingerprint(pack(np.ones((2, 3))))
    paths = pack(np.array([Path("a.txt")]))
    assert ("a.txt", "path") in Keys().fingerprint(paths).files


def test_the_keys_of_arrays_are_those_in_stored_journals():
    rows = [np.arange(size, dtype="f4") for size in (0, 3, 32, 33, 200_000)]
    snapshots = [(row.shape, freeze(row.view("u1"))) for row in rows]
    joined = Arrays.of_snapshots(np.dtype("f4"), [(row.shape, row.tobytes()) for row in rows])
    stores = snapshots, joined, list(map(pack, rows))
    words = [word for store in stores for key in keys_of(Column(store), 5) for word in key]
    assert sum(words) == 214811835946254306516


@pytest.mark.parametrize("sizes", [[0], [5, PIECE_BYTES, 0, 7], [300_000] * 9, [2_500_000, 1] * 2])
def test_parts_of_any_sizes_come_back_end_to_end(sizes):
    parts = [np.frombuffer(np.random.default_rng(size).bytes(size), "u1") for size in sizes]
    with contextlib.closing(Database(Path("run.journal"))) as database:
        with database.transaction():
            list(database.writing(Encoded(b"", False, b"", b"", "", parts)))
        assert database.read(1).parts[0].tobytes() == b"".join(parts)


def stored(count, section):
    keys = np.zeros((count, 2), np.uint64)
    encoded = encode(Record(b"", False, np.arange(count), keys, [(count, section)], None, {}))
    return decode(encoded._replace(parts=[np.concatenate(encoded.parts)])).sections[0][1]


PADDED = np.dtype([("a", "u1"), ("b", "f8", (2,)), ("c", [("d", "i2")])], align=True)


@seeded
@given(st.lists(shapes, min_size=1), st.sampled_from([PADDED, *map(np.dtype, "?efDQ")]))
def test_arrays_come_back_as_they_were_stored(row_shapes, dtype):
    noise = np.random.default_rng(0).bytes
    snapshots = [(shape, noise(np.empty(shape, dtype).nbytes)) for shape in row_shapes]
    section = Outputs(("y",), (Arrays.of_snapshots(dtype, snapshots),))
    (back,) = stored(len(snapshots), section).arrays
    assert back.dtype == dtype
    assert [(back.shape(row), back.bytes_of(row, row + 1)) for row in range(len(back))] == snapshots


@seeded
@given(st.lists(values | ragged, min_size=1))
def test_objects_come_back_as_they_were_stored(rows):
    items = [*map(pack, rows), pack(np.zeros(3))]
    assert stored(len(items), Objects(items)).items == items


def words(names):
    return mix(ints(names)[:, np.newaxis] + [1000, 2000])


names = st.lists(st.integers(0, 4), min_size=1, max_size=12)


@seeded
@given(st.lists(names, min_size=1, max_size=3), st.lists(names, min_size=1, max_size=3))
def test_each_stored_call_is_given_out_once_and_none_is_held_back(runs, orders):
    shelf = Shelf(
        [
            Listed(number, number, 0, True, np.arange(len(run)).tobytes(), words(run).tobytes())
            for number, run in enumerate(runs)
        ]
    )
    asked, answers = [], []
    for order in orders:
        rows = shelf.choose(words(order), len(asked) + np.arange(len(order)))
        shelf.used[rows[rows >= 0]] = True
        asked += order
        answers += rows.tolist()
    hits = [(name, row) for name, row in zip(asked, answers, strict=True) if row >= 0]
    assert len({row for _, row in hits}) == len(hits)
    assert all((shelf.keys[row] == words([name])).all() for name, row in hits)
    kept = [name for run in runs for name in run]
    assert len(hits) == sum(min(asked.count(name), kept.count(name)) for name in set(asked))


@st.composite
def graphs(draw):
    """For each call, a small literal and its producer or -1. Many calls are equal."""
    count = draw(st.integers(1, 25))
    return [(draw(st.integers(0, 2)), draw(st.integers(-1, call - 1))) for call in range(count)]


def play(path, graph):
    """Run a graph as the engine would, and check each restored value. Gives how many there were."""
    literals, producers = map(ints, zip(*graph, strict=True))
    refs = np.where(producers < 0, -1, producers << OUTPUT_BITS)
    columns = Column(literals.tolist()), Column([0] * len(graph), refs)
    batch, truth = Batch(TASK, np.arange(len(graph)), columns), []
    for literal, producer in graph:
        truth.append((literal + 2 * (truth[producer] if producer >= 0 else 0)) % 5)

    def results(ids):
        return [(ids, Objects([truth[call] for call in ids]))] if len(ids) else []

    journal, settled, restored = Journal(path), np.zeros(len(graph), bool), 0
    while not settled.all():
        imports = results(np.flatnonzero(settled))
        answer = journal.look_up(Order(1, JOURNAL, [batch[np.flatnonzero(~settled)]], imports))
        for ids, found in answer.restored:
            assert found.items == [truth[call] for call in ids]
            settled[ids], restored = True, restored + len(ids)
        if len(missed := np.sort(answer.missed)):
            imports = results(np.flatnonzero(settled))
            journal.record(Commit([batch[missed]], imports, results(missed)))
            settled[missed] = True
    journal.close()
    return restored


@settings(seeded, max_examples=60)
@given(graphs(), st.integers(0, 24), st.integers(0, 2), graphs())
def test_restored_values_are_right_after_any_edit(graph, at, literal, other):
    edited = list(graph)
    edited[at % len(graph)] = literal, graph[at % len(graph)][1]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.journal")
        assert play(path, graph) == 0
        assert play(path, edited) >= at % len(graph)
        play(path, other)
        for each in (graph, edited, other):
            assert play(path, each) == len(each)


def test_a_task_s_fingerprint_covers_its_code_and_its_fixed_arguments():
    source = "__global__ void k(const float* x, float* y) { *y = *x %s 1; }"

    def tasks():
        for sign in "+-":
            kernel = mtc.kernel(source % sign, block=1, out={"y": ()})
            yield from (kernel, kernel.partial(x=[1]), kernel.partial(x=[2]))
        for function in (lambda x: [x, 1], lambda x: [x, 2]):
            for task in (mtc.task(function), mtc.command(function, env={"A": 1})):
                yield from (task, task.partial(x=[1]), task.partial(x=[2]))
            yield mtc.command(function, env={"A": 2})
        for task in map(mtc.jit, (double, square)):
            yield from (task, task.partial(x=1))

    def double(x: float):
        return x + x

    def square(x: float):
        return x * x

    prints = list(map(fingerprint, tasks()))
    assert prints == list(map(fingerprint, tasks())) and len(set(prints)) == len(prints)


def test_objects_that_contain_themselves():
    one, other = [1], [2]
    one.append(one)
    other.append(other)
    assert fingerprint(one) == fingerprint(one) != fingerprint(other)
