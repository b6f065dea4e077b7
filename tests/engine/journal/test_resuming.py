"""Which calls are restored, and with which values."""

import os
import re
import threading
import time
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

import mtc
from mtc.engine.journal import Journal
from tests.scripts import run_script

step = mtc.kernel(
    r"""
    __global__ void step(const float* x, float rate, int n, float* y, int* count) {
      for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = rate * x[i] * (1 - x[i]);
      if (threadIdx.x == 0) *count = n;
    }""",
    block=32,
    out={"y": lambda n: n, "count": ()},
)
add = mtc.task(lambda a, b: a + b)
same = mtc.task(lambda value: value)
noise = mtc.task(lambda *_: os.urandom(8))


def chain(length, start=0, by=1):
    for _ in range(length):
        start = add(start, by)
    return start


def test_kernels_are_restored_bit_for_bit(make_engine):
    def workflow():
        x = np.linspace(0.1, 0.9, 200)
        for _ in range(50):
            x = step(x, 3.7, 200)["y"]
        rows = step.partial(x=x, rate=3.9).map(n=np.arange(1, 200))
        return step.map(rows["y"], 3.5, rows["count"])["y"].result()

    with make_engine():
        clean = workflow()
    with make_engine(devices=2, journal="run.journal", faults=mtc.Faults(0.05)) as faulty:
        workflow()
    with make_engine(journal="run.journal") as resumed:
        restored = workflow()
    assert faulty.report().injected > 0
    assert (resumed.report().restored, resumed.report().executions) == (448, 0)
    assert [row.tobytes() for row in restored] == [row.tobytes() for row in clean]


def test_only_new_rows_run_wherever_they_stand(run):
    run(lambda: add.map(range(0, 3000, 2), 1))
    rows = list(reversed(range(3000)))
    assert run(lambda: add.map(rows, 1)) == ([row + 1 for row in rows], 1500)
    assert run(lambda: mtc.gather(add(row, 1) for row in rows))[1] == 3000


def test_a_chain_goes_on_from_where_it_ended(run):
    run(lambda: chain(6000))
    assert run(lambda: chain(9000)) == (9000, 6000)
    assert run(lambda: (noise.map(range(7)), chain(9000))[1]) == (9000, 9000)


def test_a_changed_chain_runs_again_in_few_bundles_and_both_are_kept(run, monkeypatch):
    run(lambda: chain(5000))
    orders, look_up = [], Journal.look_up
    monkeypatch.setattr(Journal, "look_up", lambda *args: orders.append(1) or look_up(*args))
    assert run(lambda: chain(5000, start=0.5)) == (5000.5, 0)
    assert run(lambda: chain(5000)) == (5000, 5000)
    assert len(orders) < 200


def test_a_chain_that_has_converged_is_restored(run):
    run(lambda: chain(3000, by=0))
    assert run(lambda: chain(3005, by=0)) == (0, 3000)


def test_a_change_reaches_only_the_calls_whose_inputs_it_changes(run):
    total = mtc.task(lambda *near: sum(near))

    def stencil(first):
        cells = [first, *range(1, 16)]
        for _ in range(5):
            cells = [total(*cells[max(at - 1, 0) : at + 2]) for at in range(16)]
        return mtc.gather(cells)

    before, _ = run(lambda: stencil(0))
    after, restored = run(lambda: stencil(10**6))
    assert restored == 80 - (2 + 3 + 4 + 5 + 6)
    assert after[6:] == before[6:] and after[5] == before[5] + 10**6


def test_a_call_is_restored_when_a_changed_producer_gives_the_old_value(run):
    before, _ = run(lambda: noise(add(1, 2)))
    assert run(lambda: noise(add(2, 1))) == (before, 1)


def test_futures_inside_arguments_count_by_value_and_by_place(run):
    def workflow(a, b):
        rows = add.map([a, b], 0)
        return same({"one": rows[0], "all": [rows], "plain": 3})

    run(lambda: workflow(1, 2))
    assert run(lambda: workflow(1, 2))[1] == 3
    assert run(lambda: workflow(2, 1)) == ({"one": 2, "all": [[2, 1]], "plain": 3}, 2)


def test_flows_run_again_and_their_calls_are_restored(run):
    @mtc.flow
    def fibonacci(n):
        return noise(n) if n < 2 else add(fibonacci(add(n, -1)), fibonacci(add(n, -2)))

    first, _ = run(lambda: fibonacci(7))
    with mtc.Engine(gpus=0, cpus=2, journal="run.journal") as engine:
        second = fibonacci(7).result()
    pieces = [sorted(data[at : at + 8] for at in range(0, 168, 8)) for data in (first, second)]
    assert pieces[0] == pieces[1] and len(set(pieces[0])) == 21
    assert engine.report().restored >= 21 + 40


def test_equal_calls_keep_their_own_values_and_places(run):
    first, _ = run(lambda: noise.map([0] * 600))
    more, restored = run(lambda: noise.map([0] * 1000))
    assert (more[:600], restored, len(set(more))) == (first, 600, 1000)
    assert run(lambda: noise.map([0] * 1000)) == (more, 1000)


def test_equal_calls_keep_their_order_after_other_calls_are_added(run):
    first, _ = run(lambda: noise.map([0] * 100))
    assert run(lambda: (add(1, 2), noise.map([0] * 100))[1]) == (first, 100)


def test_failures_and_tasks_that_opt_out_are_not_kept(run):
    def workflow():
        assert add(1, "x").exception()
        return add(noise.options(journal=False)(), noise())

    (first, _), (second, restored) = run(workflow), run(workflow)
    assert (first[:8] != second[:8], first[8:] == second[8:], restored) == (True, True, 1)


def test_options_change_nothing_except_that_verifying_needs_verified_results(run):
    run(lambda: add(1, 2))
    assert run(lambda: add.options(retries=2, timeout=9, priority=1)(1, 2))[1] == 1
    assert run(lambda: add.options(verify=True)(1, 2))[1] == 0
    assert run(lambda: add.options(verify=True)(1, 2))[1] == 1
    assert run(lambda: add(1, 2))[1] == 1


def test_a_verified_call_costs_the_tasks_other_calls_nothing(run):
    def workflow():
        return add.map(range(5), add.options(verify=True)(1, 2).result())

    run(workflow)
    assert run(workflow) == ([3, 4, 5, 6, 7], 6)


def test_equal_calls_that_were_verified_in_a_later_run_are_all_restored(run):
    run(lambda: add.map([1] * 5, 2))
    assert run(lambda: add.options(verify=True).map([1] * 5, 2))[1] == 0
    assert run(lambda: add.options(verify=True).map([1] * 5, add(1, 1)))[1] == 5


def test_a_kernel_from_an_engine_that_did_not_verify_runs_again(run):
    run(lambda: step([0.5], 3, 1), verify=False)
    assert run(lambda: step([0.5], 3, 1))[1] == 0


def test_a_kernel_with_device_state_always_runs(run):
    source = "__device__ int total; __global__ void count(int* y) { *y = ++total; }"
    count = mtc.kernel(source, block=1, out={"y": ()})
    assert [run(count), run(count)] == [(1, 0), (1, 0)]


@pytest.mark.parametrize("others", [0, 300])
def test_a_file_named_by_a_bare_word_is_an_input(run, folder, others):
    size = mtc.task(lambda name: os.path.getsize(name) if name == "POSCAR" else 0)
    names = ["POSCAR", *(f"word{number}" for number in range(others))]
    for text, restored in [("a", 0), ("a", others + 1), ("ab", others)]:
        (folder / "POSCAR").write_text(text)
        assert run(lambda: size.map(names)) == ([len(text)] + [0] * others, restored)


def test_values_of_every_kind_come_back(run):
    big = np.arange(5_000_000.0)  # Over two pieces.
    values = [None, 2**80, -0.0, "\udc80é", b"\0" * 2**20, np.float16(2), {1: (2, {3})}, big, [big]]
    run(lambda: same.map(values))
    restored, count = run(lambda: same.map(values))
    np.testing.assert_equal(restored, values)
    assert count == len(values) and list(map(type, restored)) == list(map(type, values))
    assert restored[-2].flags.writeable


def test_per_worker_objects_are_not_built_in_the_script(run):
    def load(script, size):
        assert os.getpid() != script
        return threading.Lock(), size

    size, script = mtc.task(lambda model: model[1]), os.getpid()
    results = [run(lambda n=n: size(mtc.per_worker(load, script, n))) for n in (1, 1, 2)]
    assert results == [(1, 0), (1, 1), (2, 0)]


def test_an_argument_too_deep_to_examine_is_never_restored(run, capfd):
    nested = ()
    for _ in range(450):
        nested = (nested,)
    assert [run(lambda: mtc.task(len)(nested)) for _ in range(2)] == [(1, 0), (1, 0)]
    assert "won't be restored" in capfd.readouterr().err


class TestFiles:
    read = mtc.task(lambda path: Path(path).read_text())

    @staticmethod
    def rewrite(path, text):
        """With the same size and the same time of modification."""
        before = os.stat(path)
        Path(path).write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    @pytest.mark.parametrize("spell", [Path, str])
    def test_the_contents_of_an_input_count(self, run, spell):
        def workflow():
            return self.read.map([spell("a.txt"), spell("b.txt")])

        Path("a.txt").write_text("one")
        Path("b.txt").write_text("two")
        run(workflow)
        self.rewrite("a.txt", "uno")
        Path("b.txt").touch()
        assert run(workflow) == (["uno", "two"], 1)
        self.rewrite("a.txt", "one")
        assert run(workflow) == (["one", "two"], 2)

    def test_a_large_input_counts(self, run):
        first = mtc.task(lambda paths: paths["data"].read_text()[0])
        Path("big").write_text("a" * 5_000_000)
        assert [run(lambda: first({"data": Path("big")})) for _ in "12"] == [("a", 0), ("a", 1)]
        self.rewrite("big", "b" * 5_000_000)
        assert run(lambda: first({"data": Path("big")})) == ("b", 0)

    def test_a_file_that_the_code_names_counts(self, run):
        load = mtc.task(lambda: Path("table.csv").read_text())
        Path("table.csv").write_text("1")
        assert [run(load), run(load)] == [("1", 0), ("1", 1)]
        Path("table.csv").write_text("2")
        assert run(load) == ("2", 0)

    def test_a_folder_counts_by_its_listing(self, run):
        names = mtc.task(lambda folder: sorted(os.listdir(folder)))
        Path("data").mkdir()
        assert [run(lambda: names(Path("data"))) for _ in "12"] == [([], 0), ([], 1)]
        Path("data/new").touch()
        assert run(lambda: names(Path("data"))) == (["new"], 0)

    def test_an_input_edited_while_the_call_runs_is_not_taken_for_what_it_read(self, run):
        @mtc.task
        def read_then_edit(path):
            text = path.read_text()
            path.write_text("edited")
            return text

        Path("input").write_text("first")
        run(lambda: read_then_edit(Path("input")))
        assert run(lambda: read_then_edit(Path("input"))) == ("edited", 0)

    def test_a_log_or_a_folder_that_calls_write_to_is_no_input(self, run, folder):
        captured = Path("captured.log")

        @mtc.task
        def work(n, log, marks, project):
            for path in (log, captured, marks / str(n)):
                with open(path, "a") as file:
                    print(n, file=file)
            time.sleep(0.005)

        Path("marks").mkdir()
        Path("run.log").write_text("old\n")
        for expected in (0, 20):
            assert run(lambda: work.map(range(20), "run.log", Path("marks"), folder))[1] == expected

    def test_a_file_that_a_task_made_must_be_intact(self, run):
        @mtc.task
        def write(name):
            Path(name).write_text("whole")
            return Path(name)

        def workflow():
            return self.read.map(write.map(["a", "b", "c"]))

        run(workflow)
        Path("a").unlink()
        self.rewrite("b", "wreck")
        assert run(workflow) == (["whole"] * 3, 4)

    def test_many_input_files_are_all_restored(self, run):
        paths = [Path(f"{n}.txt") for n in range(5000)]
        for path in paths:
            path.write_text(path.stem)
        run(lambda: self.read.map(paths))
        assert run(lambda: self.read.map(paths)) == ([path.stem for path in paths], 5000)

    def test_naming_the_journal_does_not_unlock_it(self):
        with mtc.Engine(gpus=0, cpus=1, journal="run.journal"):
            noise(Path("run.journal")).result()
            _, errors = run_script(
                Path(), "import mtc; mtc.Engine(journal='run.journal').start()", 1
            )
        assert "Another run is using it" in errors


class TestCommands:
    @staticmethod
    def pipeline():
        @mtc.command(out={"copy": "out/{name}.copy"}, stdout="copy")
        def convert(name):
            return ["./tool", f"{name}.in"]

        @mtc.command(out={"bundle": "out/bundle"})
        def collect(parts, bundle):
            return ["sh", "-c", 'mkdir "$0"; cat "$@" > "$0/all"', bundle, *parts]

        bundle = collect(convert.map(["a", "b"]))
        return mtc.task(lambda folder: (folder / "all").read_text())(bundle)

    @pytest.fixture(autouse=True)
    def finished_run(self, run):
        Path("tool").write_text('#!/bin/sh\ncat "$1"\n')
        Path("tool").chmod(0o755)
        Path("a.in").write_text("A")
        Path("b.in").write_text("B")
        assert run(self.pipeline) == ("AB", 0)

    def test_all_are_restored(self, run):
        assert run(self.pipeline) == ("AB", 4)
        assert sorted(os.listdir("out")) == ["a.copy", "b.copy", "bundle"]

    @pytest.mark.parametrize("spoil", [Path.unlink, lambda path: TestFiles.rewrite(path, "?")])
    def test_a_spoilt_output_is_made_again_and_its_readers_are_restored(self, run, spoil):
        spoil(Path("out/a.copy"))
        assert run(self.pipeline) == ("AB", 3)
        assert Path("out/a.copy").read_text() == "A"

    def test_a_spoilt_folder_is_made_again(self, run):
        Path("out/bundle/all").unlink()
        assert run(self.pipeline) == ("AB", 2)

    def test_a_file_on_the_command_line_counts(self, run):
        Path("a.in").write_text("Z")
        assert run(self.pipeline) == ("ZB", 1)

    def test_the_program_counts(self, run):
        Path("tool").write_text('#!/bin/sh\ncat "$1" "$1"\n')
        assert run(self.pipeline) == ("AABB", 0)


@pytest.mark.parametrize("inline", [True, False])
def test_inline_calls_are_stored(run, inline):
    echo = mtc.command(lambda n: ["echo", n], out={"text": "{n}.txt"}, stdout="text")
    double, total = mtc.task(lambda x: 2 * x), mtc.task(sum)
    read = mtc.task(lambda path: int(path.read_text()))

    def workflow():
        return total([double(read(echo(5))), *double.map(double.map(range(3)))])

    assert run(workflow, inline=True) == (22, 0)
    assert run(workflow, inline=inline) == (22, 10)


def test_an_output_folder_may_gain_files_but_not_change(run):
    script = 'mkdir -p "$0/deep"; echo 1 > "$0/deep/data"'
    simulate = mtc.command(lambda made: ["sh", "-c", script, made], out={"made": "run"})
    summarise = mtc.command(
        lambda made: ["cat", made / "deep/data"], out={"text": "{made}/summary"}, stdout="text"
    )
    assert [run(lambda: summarise(simulate()))[1] for _ in range(2)] == [0, 2]
    Path("run/deep/data").write_text("2\n")
    summary, restored = run(lambda: summarise(simulate()))
    assert (summary.read_text(), restored) == ("1\n", 0)


@pytest.mark.parametrize(
    "hold",
    [
        np.str_,
        lambda name: np.array([name]),
        lambda name: np.array([(1.0, name)], "f8,U9")[["f1", "f0"]],
        lambda name: pd.DataFrame({"file": pd.array([name], "string[pyarrow]")}),
    ],
)
def test_a_files_name_counts_inside_numpy_and_pandas(run, hold):
    read = mtc.task(lambda held: Path(re.search(r"\w+\.txt", str(held))[0]).read_text())
    outcomes = []
    for text in "112":
        Path("in.txt").write_text(text)
        outcomes.append(run(lambda: read(hold("in.txt"))))
    assert outcomes == [("1", 0), ("1", 1), ("2", 0)]


def test_the_signature_of_a_numba_helper_counts(run):
    def third(signature):
        helper = numba.njit(signature)(lambda x: x / 3)
        return run(lambda: mtc.task(lambda x: helper(x))(1.0))

    assert [third(each) for each in ("f8(f8)", "f8(f8)")] == [(1 / 3, 0), (1 / 3, 1)]
    assert third("f4(f4)") == (float(np.float32(1 / 3)), 0)
