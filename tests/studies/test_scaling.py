import dataclasses
import json

import numpy as np
import pytest

import mtc
from mtc import compiler
from mtc.devices.wrapper import wrapper
from mtc.node.discovery import usable_cores
from mtc.studies.scaling.curve import Scaling, Step
from tests.scripts import run_script

needs_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")

STREAMING_READ = """
__global__ void read_chunk(const float4* __restrict__ data, int chunk, int length, float* sum) {
  const float4* own = data + (long long)chunk * length;
  float total = 0;
#pragma unroll 8
  for (int at = threadIdx.x; at < length; at += 256) {
    float4 four = own[at];
    total += four.x + four.y + four.z + four.w;
  }
  if (total != 0) *sum = total;
}"""

OPTION_PRICING = """
__global__ void asian_option(float strike, unsigned seed, int steps, float* payoffs) {
  unsigned state = seed * blockDim.x + threadIdx.x;
  float price = 100, sum = 0;
  for (int step = 0; step < steps; ++step) {
    state = state * 1664525 + 1013904223;
    float radius = sqrtf(-2 * logf(((state >> 9) + 0.5f) / 8388608));
    state = state * 1664525 + 1013904223;
    float angle = (state >> 9) * 7.490141e-7f;
    sum += price *= expf(0.003f * radius * cosf(angle));
  }
  payoffs[threadIdx.x] = fmaxf(sum / steps - strike, 0);
}"""
OPTIONS = {"strike": np.linspace(80, 120, 1000), "seed": range(1000)}


def streaming_read():
    return mtc.kernel(STREAMING_READ, block=256, out={"sum": ()})


def option_pricing():
    return mtc.kernel(OPTION_PRICING, block=128, out={"payoffs": 128}).partial(steps=2048)


def curve(rate, unit="multiprocessor", filling=1.0, counts=(8, 16, 24, 32, 48, 64, 96, 132)):
    steps = [Step(count, rate(count)) for count in counts]
    return Scaling("task", "a device", unit, steps, 10, 100, filling)


def test_a_curve_that_levels_off_is_limited_by_memory():
    result = curve(lambda count: 1000.0 * min(count, 30))
    assert (result.knee, result.limit) == (32, "memory")
    [marked] = [line for line in str(result).splitlines() if line.endswith("knee")]
    assert marked.split()[0] == "32"
    assert "levels off at 32 multiprocessors of 132" in str(result)


def test_a_line_is_limited_by_arithmetic():
    result = curve(lambda count: 1000.0 * count**0.97)
    assert (result.knee, result.limit) == (None, "arithmetic")


def test_a_curve_that_only_falls_behind_is_not_said_to_level_off():
    result = curve(lambda count: count**0.5, "core", counts=(1, 2, 4))
    assert result.verdict == "Memory limits it: 4 cores run at 50% of their speed."


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (curve(lambda count: min(count, 16.0), filling=0.1), "blocks for only 10%"),
        (curve(float, "core", filling=0.2), "inside the task only 20%"),
        (curve(float, "core", counts=[1]), "at least two counts"),
        (dataclasses.replace(curve(float, "core"), crowded=True), "other programs"),
    ],
)
def test_a_curve_that_proves_nothing_gets_no_verdict(result, reason):
    assert result.limit == "unknown"
    assert reason in result.verdict


def test_results_are_saved_with_names_as_text(tmp_path):
    result = curve(lambda count: 1000.0 * min(count, 30))
    result.task = r"<script>$\bad$"
    for suffix in ("json", "html", "txt", "png", "svg"):
        result.save(tmp_path / f"curve.{suffix}")
    assert json.loads((tmp_path / "curve.json").read_text()) == result.to_dict()
    assert "&lt;script&gt;" in (tmp_path / "curve.html").read_text()
    assert (tmp_path / "curve.txt").read_text() == f"{result}\n"
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match=r"\.json"):
        result.save(tmp_path / "curve.doc")


@needs_two_cores
def test_a_kernel_is_measured_on_each_count_of_cores():
    with mtc.stage("the caller's"):
        result = mtc.scaling(option_pricing(), OPTIONS, gpus=0, counts=[2, 1])
    assert [step.processors for step in result.steps] == [1, 2]
    assert (result.task, result.unit, result.rows) == ("asian_option", "core", 1000)
    assert all(step.rate > 0 for step in result.steps)


@needs_two_cores
def test_the_rate_is_that_of_the_task_and_the_callers_engine_is_left_alone(cpu_engine):
    @mtc.task
    def nap(seconds):
        import time

        time.sleep(seconds)

    before = cpu_engine.report().tasks
    result = mtc.scaling(nap, {"seconds": [0.02]}, counts=[1, 2])
    assert result.calls > result.rows == 1
    for step in result.steps:
        assert 0 < step.rate <= 50 * step.processors
    nap(0).result()
    assert cpu_engine.report().tasks == before + 1


@pytest.mark.parametrize("gpus", [0, pytest.param(1, marks=pytest.mark.gpu)])
def test_a_jit_function_is_measured(gpus):
    @mtc.jit
    def orbit(x: float) -> float:
        for _ in range(20_000):
            x = 3.9 * x * (1 - x)
        return x

    counts = [8, 32] if gpus else [1]
    result = mtc.scaling(orbit, {"x": np.linspace(0.1, 0.9, 50)}, gpus=gpus, counts=counts)
    assert [step.processors for step in result.steps] == counts
    assert result.limit == ("arithmetic" if gpus else "unknown")


def test_a_failing_call_ends_the_study_with_its_error():
    with pytest.raises(ZeroDivisionError):
        mtc.scaling(mtc.task(lambda x: 1 / x), {"x": [0]}, counts=[1])


@pytest.mark.parametrize(
    ("define", "table", "options", "error", "message"),
    [
        (mtc.task, {"y": [1]}, {}, mtc.TableError, "'x'"),
        (mtc.task, {"x": []}, {}, mtc.TableError, "no rows"),
        (mtc.task, {"x": [1]}, {"counts": []}, ValueError, "counts"),
        (mtc.task, {"x": [1]}, {"counts": [1.5]}, ValueError, "whole number"),
        (mtc.task, {"x": [1]}, {"counts": [4000]}, ValueError, "4000 cores"),
        (mtc.task, {"x": [1]}, {"gpus": 1}, ValueError, "runs on cores"),
        (mtc.flow, {"x": [1]}, {}, TypeError, "measures kernels"),
        (mtc.task(gpu=True), {"x": [1]}, {}, TypeError, "measures kernels"),
    ],
)
def test_bad_input_is_refused(define, table, options, error, message):
    with pytest.raises(error, match=message):
        mtc.scaling(define(lambda x: x), table, **options)


def test_the_flags_of_mtc_run_do_not_reach_the_study(tmp_path):
    run_script(
        tmp_path,
        """
        import os, time
        import mtc
        from mtc.engine.engine import overriding

        with overriding(site="no such site", trace="trace.json"):
            mtc.scaling(mtc.task(lambda x: time.sleep(x)), {"x": [0.05]}, counts=[1])
        assert not os.path.exists("trace.json")
        """,
    )


@pytest.mark.parametrize("task", [streaming_read, option_pricing])
def test_the_kernels_of_the_gpu_tests_compile(task):
    program = task().definition.program
    assert compiler.build_for_gpu(program, wrapper("gpu", program), "sm_90")


@pytest.mark.gpu
def test_a_streaming_read_is_limited_by_memory():
    chunks, length = 2048, 1 << 15  # 1 GiB, far more than any cache.
    task = streaming_read().partial(data=np.ones((chunks * length, 4), np.float32), length=length)
    result = mtc.scaling(task, {"chunk": range(chunks)})
    print(result, result.filling, f"{result.steps[-1].rate * length * 16 / 1e12:.2f} TB/s")
    assert result.limit == "memory"
    assert 16 <= result.knee <= 0.75 * result.steps[-1].processors


@pytest.mark.gpu
def test_option_pricing_is_limited_by_arithmetic():
    result = mtc.scaling(option_pricing(), OPTIONS)
    print(result, result.filling)
    assert (result.limit, result.knee) == ("arithmetic", None)
    assert result.steps[0].processors == 8
    assert result.steps[-1].rate > 4 * result.steps[0].rate
