"""Python tasks."""

import collections
import dataclasses
import functools
import logging
import os
import random
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import mtc
from tests.scripts import eventually

pytestmark = pytest.mark.usefixtures("cpu_engine")

same = mtc.task(lambda x: x)
SCALE = 2


class Adder:
    def __init__(self, by):
        self.by = by

    def __call__(self, x):
        return x + self.by


def test_any_callable_is_a_task():
    offset = 10
    callables = [abs, lambda x: x + offset, Adder(5), Adder(6).__call__, functools.partial(pow, 2)]
    assert [mtc.task(function)(3).result() for function in callables] == [3, 13, 8, 9, 8]
    assert mtc.task(os.getpid)().result() != os.getpid()


def test_arguments_are_bound_as_python_binds_them():
    @mtc.task
    def describe(a, b=2, *rest, c=3, **more):
        return a, b, rest, c, more

    assert describe(1).result() == (1, 2, (), 3, {})
    assert describe(1, 4, 5, c=same(6), d=7).result() == (1, 4, (5,), 6, {"d": 7})
    assert describe.partial(a=0, c=[1]).map([8, 9]).result() == [
        (0, b, (), [1], {}) for b in (8, 9)
    ]
    with pytest.raises(TypeError, match=r"describe.*'a'"):
        describe(b=1)


def test_futures_inside_containers_are_dependencies():
    Pair = collections.namedtuple("Pair", "left right")
    nested = {"list": [same(1), (same(2), Pair(same(3), 4))], "many": same.map([5, 6])}
    assert same(nested).result() == {"list": [1, (2, Pair(3, 4))], "many": [5, 6]}
    assert same.map([[same(1)], [2]]).result() == [[1], [2]]
    assert mtc.task(sum)([same(x) for x in range(20_000)]).result() == sum(range(20_000))


def test_an_exception_keeps_its_type_and_remote_traceback():
    class Special(Exception):
        def __init__(self, code, text):
            super().__init__(f"{code}: {text}")
            self.code = code

    def inner():
        raise Special(7, "far away") from OSError("cause")

    error = mtc.task(lambda: inner())().exception()
    assert (type(error), error.code, type(error.__cause__)) == (Special, 7, OSError)
    assert 'raise Special(7, "far away")' in "".join(traceback.format_exception(error))
    assert isinstance(mtc.task(lambda: exit(3))().exception(), SystemExit)


@pytest.mark.parametrize(
    ("statement", "field", "value"),
    [
        ("bytes([255]).decode()", "reason", "invalid start byte"),
        ("chr(233).encode('ascii')", "encoding", "ascii"),
        ("\n1 +", "lineno", 2),
        ("raise StopIteration(4)", "value", 4),
        ("raise SystemExit(3)", "code", 3),
        ("open('/no/such/file')", "filename", "/no/such/file"),
    ],
)
def test_a_built_in_exception_keeps_its_fields_and_message(statement, field, value):
    with pytest.raises(BaseException) as here:
        exec(statement)
    error = mtc.task(lambda: exec(statement))().exception()
    assert (getattr(error, field), str(error)) == (value, str(here.value))


def test_what_cannot_be_pickled_fails_its_own_call():
    def throw():
        raise ValueError(threading.Lock())

    results = mtc.task(lambda x: threading.Lock() if x == 1 else x).map(range(3))
    assert "result, a lock, can't be pickled" in str(results.exceptions()[1])
    assert results[[0, 2]].result() == [0, 2]
    assert "ValueError" in str(error := mtc.task(throw)().exception())
    assert "can't be pickled" in str(error)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="argument 1 can't be pickled"):
        same(lock)
    with pytest.raises(TypeError, match="per_worker"):
        mtc.task(lambda: lock)()


def test_printed_output_reaches_the_user_before_the_result(capsys):
    mtc.task(lambda: print("naïve", end=""), verify=True)().result()
    mtc.task(lambda: os.write(2, b"raw"))().result()
    assert tuple(capsys.readouterr()) == ("naïve", "raw")


def test_workers_use_one_blas_thread():
    assert mtc.task(os.getenv)("OPENBLAS_NUM_THREADS").result() == os.getenv(
        "OPENBLAS_NUM_THREADS", "1"
    )


@pytest.mark.parametrize("size", [3, 300_000])
def test_changes_to_arguments_reach_no_other_call(size):
    @mtc.task
    def spoil(array, log):
        array += 1
        log.append(1)
        return array[-1], len(log)

    array, log = np.zeros(size), []
    array.flags.writeable = False
    source = same(array)
    futures = [spoil(given, log) for given in (array, source, array, source)]
    futures += spoil.partial(array=source, log=log).map(array=[source] * 3)
    futures += spoil.map(np.zeros((3, size)), [log] * 3)
    assert mtc.gather(futures).result() == [(1, 1)] * 10
    assert not source.result().any()


def test_a_large_array_passed_along_a_chain_never_exposes_a_kept_one():
    @mtc.task
    def bump(array, kept, style):
        array[0] += 1
        if style == "raise":
            raise ValueError
        assert kept[-1] == 0
        array[-1] = 0
        kept[0] = array[0]
        return {"same": array, "new": array + 0, "kept": kept, "view": kept[:]}[style]

    @mtc.task
    def spoil(array):
        array[-1] = 1
        return array

    x, kept = np.zeros(100_000), mtc.per_worker(np.zeros, 100_000)
    for style in ["same", "new", "kept", "view"] * 50:
        x = spoil(bump(x, kept, style))
    failed = spoil(bump(spoil(x), kept, "raise"))
    assert x.result()[0] == 200
    assert isinstance(failed.exception().__cause__, ValueError)


def test_arguments_and_captured_variables_are_taken_at_the_call():
    global SCALE
    settings, items, futures = {"offset": 0}, [], []
    compute = mtc.task(lambda items: SCALE * len(items) + settings["offset"])
    for SCALE in (1, 2, 3):  # noqa: B007
        for settings["offset"] in (0, 100):
            items.append(None)
            futures.append(compute(items))
    assert mtc.gather(futures).result() == [1, 102, 6, 108, 15, 118]


@pytest.mark.parametrize(
    "make", [np.random.default_rng, np.random.RandomState, random.Random], ids=lambda f: f.__name__
)
def test_a_captured_generator_never_repeats_its_draws(make):
    rng = make(0)
    captured, passed = mtc.task(lambda x: rng.random()), mtc.task(lambda x, rng: rng.random())
    futures = [*captured.map(range(200)), *captured.options(verify=True).map(range(20))]
    futures += [*passed.partial(rng=rng).map(range(200)), *(passed(0, rng) for _ in range(20))]
    assert len(set(mtc.gather(futures).result())) == 440
    assert [passed(0, make(1)).result() for _ in range(2)] == [make(1).random()] * 2


@pytest.mark.parametrize("size", [10, 1000, 1_000_000])
@pytest.mark.parametrize(
    "kind", [np.zeros, lambda size: [0] * (size // 20 + 3)], ids=["array", "list"]
)
def test_a_captured_object_is_taken_as_it_was_at_each_call(kind, size):
    table, futures = kind(size), []
    read = mtc.task(lambda: table[len(table) // 3])
    for value in range(6):
        table[len(table) // 3] = value
        futures += [read(), read()]
    assert mtc.gather(futures).result() == np.repeat(range(6), 2).tolist()


def test_what_a_method_reads_is_taken_at_the_call():
    class Model:
        factor = 1

        def rate(self):
            return self.factor * offset

    read, futures, offset = mtc.task(lambda: Model().rate()), [], 0
    [read().result() for _ in range(3)]  # So that the rest share a bundle.
    for Model.factor, offset in [(1, 2), (1, 3), (5, 3)]:  # noqa: B007
        futures.append(read())
    assert mtc.gather(futures).result() == [2, 3, 15]


def test_draws_differ_between_engines_unless_the_generator_is_made_anew():
    def draws(rng):
        with mtc.Engine(gpus=0, cpus=1):
            inside = mtc.task(lambda box: box["rng"].random())
            return mtc.gather([inside({"rng": rng}) for _ in range(3)]).result()

    rng = np.random.default_rng(0)
    first = draws(rng)
    assert len({*first, *draws(rng)}) == 6
    assert draws(np.random.default_rng(0)) == first


def test_a_result_does_not_rewrite_the_scripts_class():
    class Result:
        count = 0

    future = mtc.task(lambda: Result())()
    Result.count = 7
    assert (type(future.result()), Result.count) == (Result, 7)


def test_per_worker_builds_once_in_each_worker():
    def load(size):
        return [os.getpid(), time.monotonic_ns(), size]

    seen = mtc.task(lambda x, table: tuple(table)).map(range(500), mtc.per_worker(load, 3)).result()
    assert len(set(seen)) == len({pid for pid, _, _ in seen})


def test_errors_among_very_many_short_calls_stay_with_their_rows():
    results = mtc.task(lambda x: next(iter(())) if x % 9973 == 1 else 1 // (x % 20_000)).map(
        range(100_000)
    )
    expected = dict.fromkeys(range(1, 100_000, 9973), StopIteration)
    expected |= dict.fromkeys(range(0, 100_000, 20_000), ZeroDivisionError)
    assert {row: type(error) for row, error in results.exceptions().items()} == expected


def test_retries(tmp_path):
    @mtc.task(retries=2)
    def flaky(path, needed):
        with path.open("a") as log:
            log.write("x")
        return 1 // (len(path.read_text()) >= needed)

    assert same(flaky(same(tmp_path / "a"), 3)).result() == 1
    assert isinstance(flaky(tmp_path / "b", 4).exception(), ZeroDivisionError)
    assert (tmp_path / "b").read_text() == "xxx"


def test_a_timeout_counts_one_calls_own_time():
    results = mtc.task(time.sleep, timeout=0.5).map([0.15] * 8 + [600, 0])
    assert list(errors := results.exceptions()) == [8]
    assert isinstance(errors[8], mtc.TaskTimeout)


def test_a_slow_call_holds_up_nothing_in_its_bundle(tmp_path):
    wait_if = mtc.task(lambda x, path: x == 5000 and eventually(path.exists))
    wait_if.map(range(3000), tmp_path).result()
    results = wait_if.map(range(10_000), tmp_path / "open")
    assert not any(results[np.arange(10_000) != 5000].result(timeout=20))
    (tmp_path / "open").touch()
    assert results[5000].result()


def test_verified_functions_survive_flipped_bits():
    compute = mtc.task(lambda x: {"name": str(x), "values": np.arange(3.0) * x}, verify=True)
    double = mtc.task(lambda x: 2 * x, verify=True)
    with mtc.Engine(gpus=0, cpus=2, faults=mtc.Faults(0.05)) as engine:
        tables, x = compute.map(range(500)), 1
        for _ in range(200):
            x = same(double(double(x)))
        assert x.result() == 4**200
        assert [(t["name"], t["values"][1]) for t in tables.result()] == [
            (str(i), i) for i in range(500)
        ]
        assert isinstance(mtc.task(os.urandom, verify=True)(8).exception(), mtc.Disagreement)
    assert engine.report().mismatches > 30


def test_a_tolerance_applies_inside_python_results():
    noisy = mtc.task(lambda: ("x", [1 + 1e-9 * random.random(), np.nan]), verify=True)
    assert noisy.options(tolerance=1e-6)().result()[1][0] == pytest.approx(1)
    assert isinstance(noisy.options(tolerance=1e-15)().exception(), mtc.Disagreement)


def test_a_task_that_calls_a_task_is_told_about_flows():
    assert "@mtc.flow" in str(mtc.task(lambda: same(1))().exception())
    assert "@mtc.flow" in str(mtc.task(lambda: mtc.task(abs)(1))().exception())


def test_a_call_runs_in_the_directory_that_it_was_made_in(tmp_path, monkeypatch):
    where, folders, futures = mtc.task(os.getcwd), [tmp_path, tmp_path.parent] * 2, []
    for folder in folders:
        monkeypatch.chdir(folder)
        futures.append(where())
    assert mtc.gather(futures).result() == list(map(str, folders))


def test_inline_tasks_run_in_this_process():
    with mtc.Engine(gpus=0, inline=True):
        assert same([mtc.task(os.getpid)()]).result() == [os.getpid()]
        assert isinstance(mtc.task(lambda: 1 / 0)().exception(), ZeroDivisionError)


def test_cancelling_a_flow_cancels_the_calls_that_only_it_awaits():
    seen, kept = [], []
    note = mtc.flow(lambda name, _: seen.append(name))

    @mtc.flow
    def outer():
        kept.append(note("kept", gate))
        return [note("dropped", gate), kept[0]]

    with mtc.Engine(gpus=0, cpus=1):
        gate = mtc.task(time.sleep)(1)
        flow = outer()
        assert eventually(lambda: kept)
        time.sleep(0.2)
        assert flow.cancel()
    assert seen == ["kept"]


def test_a_result_that_cannot_be_unpickled_says_so():
    class OneWay:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(ValueError, match="can't be unpickled here"):
        mtc.task(OneWay)().result()


def test_a_task_is_packed_once_whatever_its_options():
    class Counted:
        packings = 0

        def __reduce__(self):
            Counted.packings += 1
            return int, (5,)

    value = Counted()
    value.__wrapped__ = value.__reduce__  # So that it isn't pickled to look for changes.
    read = mtc.task(lambda: value)
    assert mtc.gather([read.options(priority=n)() for n in range(50)]).result() == [5] * 50
    assert Counted.packings == 1


@pytest.mark.parametrize("exits", [True, False])
def test_a_forked_child_never_answers_for_its_task(exits):
    def forking():
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if exits:
            raise SystemExit(3)
        return "the child"

    assert mtc.task(forking)().result() == 3 * exits


def test_an_error_from_deep_down_arrives_with_both_ends_of_its_traceback(cpu_engine):
    def descend(depth):
        try:
            return descend(depth - 1) if depth else 1 / 0
        except ZeroDivisionError as error:
            if depth == 700:
                raise ValueError("the real cause") from error
            raise

    error = mtc.task(descend)(700).exception()
    assert type(error) is ValueError and type(error.__cause__) is ZeroDivisionError
    assert "frames in the middle" in error.__cause__.__notes__[0]
    assert type(mtc.task(descend)(-1).exception()) is RecursionError


def test_an_endless_chain_of_causes_fails_only_its_call(cpu_engine):
    def fail():
        error = None
        for attempt in range(5000):
            error, earlier = ValueError(attempt), error
            error.__cause__ = earlier
        raise error

    with pytest.raises(TypeError, match="raised ValueError: 4999"):
        mtc.task(fail)().result()


def test_an_errors_slots_arrive(cpu_engine):
    error = mtc.task(lambda: np.zeros(2).sum(axis=3))().exception()
    assert (error.axis, str(error)) == (3, "axis 3 is out of bounds for array of dimension 1")

    class Locked(Exception):
        __slots__ = ("lock",)

    def fail():
        (error := Locked()).lock = threading.Lock()
        raise error

    assert type(mtc.task(fail)().exception()) is Locked
    assert mtc.task(lambda: np.missing)().exception().name == "missing"


def test_a_series_keeps_its_integers_and_its_order(cpu_engine):
    same = mtc.task(lambda x: x)
    gappy = pd.Series([2**53 + 1, None], dtype="Int64")
    for column in (gappy, gappy.array, pd.Index(gappy), gappy.astype("category")):
        assert int(same.map(column).result()[0]) == 2**53 + 1
    assert same.map(pd.MultiIndex.from_tuples([(1, "a")])).result() == [(1, "a")]
    assert same(pd.Series([30, 10, 20]).sort_values()).rows(3).result() == [10, 20, 30]


@dataclasses.dataclass
class Fit:
    values: object
    nearest: object = None


def holding_itself(x):
    fit = Fit(x)
    fit.nearest = fit
    return fit


@pytest.mark.parametrize(
    "make",
    [
        lambda x: pd.DataFrame({"time": [1.7e9], "name": ["a"], "end": [pd.NaT], "x": [x]}),
        lambda x: pd.Series([1.0], index=[x]),
        lambda x: pd.Series([x, None], dtype="Float64"),
        lambda x: np.ma.array([x, random.random()], mask=[False, True]),
        lambda x: scipy.sparse.eye(3, format="csr") * x,
        lambda x: {"fits": [Fit(np.full(3, x))], "when": np.array(["NaT"], "M8[D]")},
        holding_itself,
    ],
)
def test_a_tolerance_applies_to_each_array_in_a_result(cpu_engine, make):
    noisy = mtc.task(lambda size: make(1 + size * random.random()), verify=True, tolerance=1e-9)
    assert noisy(1e-12).exception() is None
    assert isinstance(noisy(0.1).exception(), mtc.Disagreement)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: pd.DataFrame({"count": [2**50 + n], "share": [0.5]}),
        lambda n: pd.DataFrame({str(n): [0.5]}),
        lambda n: np.ma.array(np.ones(30), mask=[n >> bit & 1 for bit in range(30)]),
    ],
)
def test_no_tolerance_applies_to_integers_labels_or_masks(cpu_engine, make):
    noisy = mtc.task(lambda: make(random.getrandbits(30)), verify=True, tolerance=0.1)
    assert isinstance(noisy().exception(), mtc.Disagreement)


@pytest.mark.parametrize("dtype", [np.dtype("i1,f8,(2,)g", align=True), np.dtype("G")])
@pytest.mark.parametrize("count", [3, 50_000])
def test_padding_makes_no_disagreement(cpu_engine, dtype, count):
    def ones():
        array = np.frombuffer(bytearray(os.urandom(count * dtype.itemsize)), dtype)
        for name in dtype.names or ():
            np.add(0, np.ones((), dtype[name].base), out=array[name])
        return array if dtype.names else np.add(0, np.ones((), dtype), out=array)

    assert (mtc.task(ones, verify=True)().result() == np.ones(count, dtype)).all()


def test_a_second_run_has_a_real_but_silent_output(capfd):
    @mtc.task
    def speak(number):
        log = logging.getLogger("speak")
        log.handlers = log.handlers or [logging.StreamHandler(sys.stdout)]
        log.warning("logged %s", number)
        subprocess.run(["echo", f"echoed {number}"], stdout=sys.stdout, check=True)

    with mtc.Engine(gpus=0, cpus=2):
        speak.options(verify=True).map(range(4)).result()
        speak.map(range(4, 40)).result()
    expected = [f"{how} {number}" for how in ("echoed", "logged") for number in range(40)]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(expected)


def test_retries_count_as_reruns():
    with mtc.Engine(gpus=0, cpus=2) as engine:
        mtc.task(lambda x: 1 / 0, retries=3).map(range(10)).exceptions()
    assert (engine.report().executions, engine.report().reruns) == (40, 30)


def test_a_call_that_rebinds_its_output_leaves_later_calls_theirs(tmp_path, capfd):
    @mtc.task
    def to_file():
        with open(tmp_path / "log", "w") as sys.stdout:
            print("hidden")

    with mtc.Engine(gpus=0, cpus=1):
        to_file().result()
        assert mtc.task(lambda: print("shown") or sys.stdout.fileno())().result() == 1
    assert capfd.readouterr().out == "shown\n"


def test_arrays_of_odd_types_keep_their_values(cpu_engine):
    colour = np.dtype((np.uint32, {"red": ("u1", 0), "alpha": ("u1", 3)}))
    third, pixel = (np.ones(1, "g") / 3).astype(">g"), np.uint32([0xFF102030]).view(colour)
    same = mtc.task(lambda x: x)
    assert same(third).result()[0] == third[0]
    assert same(pixel).result().tobytes() == pixel.tobytes()


def test_a_map_stays_usable_after_a_gathering_of_it_is_cancelled(cpu_engine):
    rows = mtc.task(time.sleep).map([0.2])
    mtc.gather([rows]).cancel()
    assert mtc.task(len)(rows).result() == 1


def test_an_inline_call_never_runs_in_another_directory(tmp_path, monkeypatch):
    moved = threading.Event()
    with mtc.Engine(gpus=0, inline=True):
        where = mtc.task(lambda _: os.getcwd())(mtc.flow(lambda: moved.wait())())
        monkeypatch.chdir(tmp_path)
        moved.set()
        assert "has since left" in str(where.exception())
