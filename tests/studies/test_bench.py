import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import mtc
from mtc import compiler
from mtc.cli import main
from mtc.compiler import nvrtc
from mtc.compiler.flags import Flags
from mtc.devices.wrapper import wrapper
from mtc.studies.bench import graphs, raw, study, workflows
from mtc.studies.bench.figures import BenchResult, Point, metg
from tests.scripts import run_script

GRAPHS = ["independent", "chain", "stencil", "tree", "FFT", "all-to-all"]


def simulate(graph, rounds, threads):
    """The kernel, step by step."""
    outputs = []
    for call, row in enumerate([[]] * graph.widths[0] + graph.producers.tolist()):
        inputs = sum(outputs[producer] * (2 * place + 3) for place, producer in enumerate(row))
        seed = (call + inputs) * 0x9E3779B1 % 2**32
        states = [(seed ^ seed >> 15) + thread for thread in range(threads)]
        for _ in range(rounds):
            states = [state * (4 * rounds + 5) + 1 for state in states]
        outputs.append(sum(states) % 2**32)
    return np.array(outputs, np.uint32)


@pytest.mark.parametrize("pattern", graphs.PATTERNS)
@pytest.mark.parametrize(("width", "size"), [(2, 1), (8, 5)])
def test_calls_depend_on_the_level_before(pattern, width, size):
    graph = pattern(width, size)
    levels = list(graph.levels())
    assert levels[-1].stop == graph.calls
    for before, level in itertools.pairwise(levels):
        rows = graph.producers[np.array(level) - graph.widths[0]]
        assert set(rows.ravel()) == set(before)


def test_the_shapes_of_the_graphs():
    assert graphs.stencil(4, 1).producers[4:6].tolist() == [[7, 4, 5], [4, 5, 6]]
    assert graphs.fft(4, 1).producers[[1, 5, 9]].tolist() == [[1, 0], [5, 7], [9, 8]]
    assert graphs.tree(4, 1).widths == [4, 2, 1]
    assert graphs.all_to_all(4, 1).producers[4].tolist() == [4, 5, 6, 7]
    assert graphs.chain(4, 7).shortest_run(100) == 10
    assert graphs.independent(4, 5).shortest_run(2) == 10


@pytest.mark.parametrize("pattern", graphs.PATTERNS)
@pytest.mark.parametrize("threads", graphs.THREADS.values())
def test_the_check_notices_any_one_wrong_output(pattern, threads):
    graph = pattern(4, 1)
    outputs = simulate(graph, 7, threads)
    graphs.check(graph, 7, threads, outputs, "it")
    with pytest.raises(mtc.Error):
        graphs.check(graph, 6, threads, outputs, "it")
    for call in range(graph.calls):
        spoilt = outputs.copy()
        spoilt[call] ^= 1 << call
        with pytest.raises(mtc.Error, match=f"first at call {call}"):
            graphs.check(graph, 7, threads, spoilt, "it")


@pytest.mark.parametrize("pattern", graphs.PATTERNS)
def test_mtc_computes_each_graph(engine, pattern):
    graph = pattern(8, 2)
    _, outputs = workflows.run(workflows.CALLS, 32, graph, 5)
    np.testing.assert_array_equal(outputs, simulate(graph, 5, 32))


def test_metg_is_where_efficiency_crosses_a_half():
    def curve(*efficiencies):
        return [Point(4.0**at, 1, 1, efficiency) for at, efficiency in enumerate(efficiencies)]

    assert metg(curve(0.05, 0.2, 0.8)) == pytest.approx(10)
    assert metg(curve(0.7)) == 1
    assert metg(curve(0.1, 0.4)) is None
    result = BenchResult("cpu", "a CPU", 2, 2, graphs={"chain": {"a": curve(0.7), "b": curve(0.1)}})
    assert str(result).endswith("chain  under 1 s  over 1 s")


@pytest.mark.parametrize("overhead", [2e-6, 3e-4, 2e-2])
def test_few_lengths_find_the_metg_of_a_known_overhead(overhead):
    curve = study.climb(lambda length: Point(length, 1, 1, length / (length + overhead)))
    assert metg(curve) == pytest.approx(overhead, rel=0.3)
    assert len(curve) <= 4


def test_a_busy_machine_is_mentioned():
    assert "left 0.5 cores idle" in str(BenchResult("cpu", "a CPU", 4, 0.5))
    assert "idle" not in str(BenchResult("cpu", "a CPU", 4, 3.9))


def test_the_kernels_compile_for_a_gpu_with_and_without_mtc():
    assert nvrtc.compile_source(graphs.SOURCE.read_text(), Flags.parse(()), "sm_90")[0]
    for name in graphs.KERNELS:
        program = compiler.describe(graphs.SOURCE, name)
        assert compiler.build_for_gpu(program, wrapper("gpu", program), "sm_90")


@pytest.fixture
def short_calls(monkeypatch):
    monkeypatch.setattr(study, "LENGTHS", (1e-6, 1e-3))
    monkeypatch.setattr(study, "METG_LENGTHS", (1e-6, 1e-3))
    monkeypatch.setattr(study, "GPU_SLOTS", (1, 128))


@pytest.mark.parametrize("gpus", ["0", pytest.param("1", marks=pytest.mark.gpu)])
def test_the_command_measures_every_part(short_calls, tmp_path, gpus):
    files = [tmp_path / name for name in ("bench.png", "bench.txt")]
    options = ["--seconds", "0.002", "--cpus", "2", "--gpus", gpus, "--json"]
    ran = CliRunner().invoke(main, ["bench", *options, *(f"--output={file}" for file in files)])
    assert ran.exit_code == 0, (ran.output, ran.exception)
    figures, text = json.loads(ran.stdout), files[1].read_text()
    print(text)
    baselines = [raw.LAUNCHES, raw.GRAPH, raw.REPLAY] if gpus == "1" else [raw.LAUNCHES]
    assert figures["device"]["kind"] == ("gpu" if gpus == "1" else "cpu")
    assert len(figures["costs"]) == 7
    assert min(figures["costs"].values()) > 0
    assert [copy["bytes"] for copy in figures["copies"]] == list(raw.COPY_BYTES)
    assert list(figures["lengths"]) == [*baselines, *workflows.METHODS]
    for curve in figures["lengths"].values():
        assert [point["length"] for point in curve] == [1e-6, 1e-3]
    for curve in figures["slots"].values():
        assert [point["slots"] for point in curve] == [1, 128 if gpus == "1" else 2]
    assert list(figures["graphs"]) == GRAPHS
    assert all(name in text for name in (*GRAPHS, *baselines, "round trip, mtc", "METG"))
    assert files[0].read_bytes().startswith(b"\x89PNG")


def test_a_wrong_output_ends_the_command(short_calls, monkeypatch):
    def one_round_short(method, threads, graph, rounds, run=workflows.run):
        return run(method, threads, graph, rounds - 1)

    monkeypatch.setattr(workflows, "run", one_round_short)
    ran = CliRunner().invoke(main, ["bench", "lengths", "--seconds", "0.001", "--gpus", "0"])
    assert ran.exit_code == 1
    assert "wrong outputs" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["speed"], "lengths"),
        (["-o", "bench.doc"], ".png"),
        (["-o", "no/such/folder/bench.png"], "no such folder"),
        (["--cpus", "0"], "--cpus"),
        (["--gpus", "99,"], "GPU 99"),
    ],
)
def test_bad_usage_is_refused_before_any_work(arguments, message):
    ran = CliRunner().invoke(main, ["bench", *arguments])
    assert ran.exit_code == 2
    assert message in ran.stderr


def test_tables_need_no_matplotlib(tmp_path):
    output, errors = run_script(
        tmp_path,
        """
        import sys
        sys.modules["matplotlib"] = sys.modules["pandas"] = None
        from mtc.cli import main

        main(["bench", "costs", "--gpus", "0"], standalone_mode=False)
        main(["bench", "costs", "-o", "bench.png"])
        """,
        code=2,
    )
    assert "round trip, mtc" in output
    assert ".[tables]" in errors
