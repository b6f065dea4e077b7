import json
import math
import re

import numpy as np
import pytest

import mtc
from apps import matrix_product
from mtc import compiler
from mtc.compiler import nvrtc
from mtc.devices.wrapper import wrapper
from mtc.studies.campaign import findings, ptx, registers
from mtc.studies.campaign.findings import Campaign, Trial, Variant

# Only the first half of `x` matters.
HALF = "__global__ void half(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }"

# Bit 0 of `mode` is harmless, bits 1 to 5 corrupt, bit 6 crashes and bit 7 hangs.
FRAGILE = """
__global__ void fragile(unsigned char mode, int* y) {
  *y = mode / 2;
  if (mode & 64) *(volatile int*)8 = 1;
  while (mode & 128) *(volatile int*)y = 1;
}"""


@pytest.fixture(params=[0, pytest.param(1, marks=pytest.mark.gpu)], ids=["cpu", "cuda"])
def gpus(request):
    return request.param


def half(**options):
    return mtc.kernel(HALF, block=8, out={"y": 8}, **options)


def test_a_fault_corrupts_exactly_when_it_hits_what_is_read(gpus):
    table = {"x": np.arange(48).reshape(3, 16)}
    found = mtc.campaign({"half": half()}, table, faults=200, gpus=gpus)
    variant = found.variants["half"]
    for trial in variant.trials:
        element = int(re.fullmatch(r"bit \d+ of x\[(\d+)\]", trial.fault)[1])
        assert trial.outcome == ("corrupted" if element < 8 else "masked")
    assert {trial.row for trial in variant.trials} == {0, 1, 2}
    assert variant.exposed_bits == pytest.approx(16 * 32)
    assert 0.35 < found.share("half", "corrupted").value < 0.65


def test_crashes_and_hangs_are_told_apart(gpus):
    fragile = mtc.kernel(FRAGILE, block=1, out={"y": ()})
    found = mtc.campaign([fragile], {"mode": [0]}, faults=12, timeout=0.5, gpus=gpus)
    expected = ["masked", *["corrupted"] * 5, "crashed", "hung"]
    trials = found.variants["fragile"].trials
    assert [trial.outcome for trial in trials] == [expected[int(t.fault[4])] for t in trials]
    assert all(found.variants["fragile"].counts.values())


def test_many_crashes_in_a_row_are_each_tried():
    source = "__global__ void strict(int n, int* y) { assert(n == 0); *y = 1; }"
    strict = mtc.kernel(source, block=1, out={"y": ()})
    found = mtc.campaign([strict], {"n": [0]}, faults=40, gpus=0)
    assert found.variants["strict"].counts["crashed"] == 40


def test_a_struck_size_changes_the_kernels_work_but_not_its_buffers():
    source = """__global__ void fill(unsigned char n, int* y) {
      for (int i = 0; i < n; ++i) y[i] = 1;
    }"""
    fill = mtc.kernel(source, block=1, out={"y": lambda n: n})
    for trial in mtc.campaign([fill], {"n": [3]}, faults=20, gpus=0).variants["fill"].trials:
        assert trial.outcome == ("corrupted" if int(trial.fault[4]) < 2 else "crashed")


def test_a_seed_repeats_and_a_tolerance_masks_small_changes():
    @mtc.jit
    def pick(x: np.ndarray, at: np.uint8):
        return x[at]

    bound = pick.partial(x=np.ones(1))

    def trials(**settings):
        found = mtc.campaign([bound], {"at": [0]}, faults=60, gpus=0, **settings)
        return found.variants["pick"].trials

    exact, loose = trials(), trials(tolerance=2**-10.5)
    assert [trial.fault for trial in exact] == [trial.fault for trial in loose]
    for strict, lenient in zip(exact, loose, strict=True):
        _, bit, _, name = strict.fault.split()
        assert strict.outcome == ("crashed" if name == "at" else "corrupted")
        assert lenient.outcome == ("masked" if name != "at" and int(bit) < 42 else strict.outcome)


def test_a_kernel_that_cannot_repeat_itself_is_refused():
    clock = mtc.kernel(
        "__global__ void now(int n, long long* y) { *y = clock64(); }", block=1, out={"y": ()}
    )
    with pytest.raises(mtc.Disagreement, match="without any fault"):
        mtc.campaign([clock], {"n": [0]}, gpus=0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"variants": []}, ValueError, "at least one variant"),
        ({"variants": [mtc.task(abs)]}, TypeError, "a kernel or a jit function"),
        ({"faults": 0}, ValueError, "faults must be"),
        ({"into": "cache"}, ValueError, "'memory' or 'registers'"),
        ({"into": "registers"}, mtc.SiteError, "need an NVIDIA GPU"),
        ({"confidence": 95}, ValueError, "between 0 and 1"),
        ({"gpus": {"whole": 0}}, ValueError, "the variants are: half"),
        ({"table": {"z": [1]}}, mtc.TableError, "needs the column 'x'"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    usual = {"variants": [half()], "table": {"x": np.zeros((1, 16))}, "gpus": 0}
    with pytest.raises(error, match=message):
        mtc.campaign(**usual | arguments)


def variant(name, seconds, bits, corrupted, crashed=0):
    outcomes = ["corrupted"] * corrupted + ["crashed"] * crashed
    outcomes += ["masked"] * (1000 - len(outcomes))
    return name, Variant(name, "cpu", seconds, bits, [Trial(0, "", each) for each in outcomes])


def test_mebf_weighs_speed_against_exposure_and_corruption(tmp_path):
    variants = [
        variant("old", 6, 100, 100),
        variant("fast", 1, 150, 200, crashed=200),
        variant("<b>big</b>", 6, 400, 100),
        variant("sound", 6, 100, 0),
    ]
    found = Campaign("memory", 0, 0.95, dict(variants))
    assert found.error_rate("fast").value == pytest.approx(3)
    assert found.mebf("fast").value == pytest.approx(2)
    assert found.mebf("fast", any_failure=True).value == pytest.approx(1)
    assert found.mebf("sound").value == math.inf
    assert "fast completes more" in found.verdict("fast")
    found.variants["fast"].jitter = 2
    assert "can't tell" in found.verdict("fast")
    assert "fewer" in found.verdict("<b>big</b>")
    assert "not a beam" in " ".join(str(found).split())
    assert "<b>big" not in found.to_html()
    found.save(tmp_path / "found.json")
    saved = json.loads((tmp_path / "found.json").read_text())["variants"]["sound"]["mebf"]
    assert saved["value"] is None and saved["low"] > 20


def test_intervals_cover_the_truth_as_often_as_they_claim():
    assert findings.share(81, 263, 0.95)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    counts = np.random.default_rng(0).binomial(300, (0.3, 0.1), (4000, 2)).tolist()
    ratios = [findings.ratio(*(findings.share(n, 300, 0.95) for n in pair)) for pair in counts]
    assert np.mean([each.low < 3 < each.high for each in ratios]) == pytest.approx(0.95, abs=0.015)


AWKWARD = """
struct Pair { float scale; short shift; };
__constant__ double offset;
template <int N> __global__ void awkward(const float4* __restrict__ x, Pair pair, double* y) {
  extern __shared__ float staged[];
  staged[threadIdx.x] = x[threadIdx.x].x + x[threadIdx.x].w;
  __syncwarp(0xffffffffu >> pair.shift);
  if (__syncthreads_or(staged[0] < 0)) printf("negative %d", N);
  y[threadIdx.x] = sin(offset + __shfl_xor_sync(~0u, staged[threadIdx.x], 1)) * pair.scale;
}"""


def awkward():
    launch = {"block": 32, "shared_bytes": 128, "out": {"y": 32}}
    return mtc.kernel(AWKWARD, "awkward<3>", constants={"offset": 1.0}, **launch)


@pytest.mark.skipif(not nvrtc.toolchain().version, reason="needs NVRTC")
@pytest.mark.parametrize("make", [awkward, half, lambda: half(flags=["-G"])])
def test_instrumented_kernels_build(make):
    program = ptx.with_shim(make().definition.program)
    text = wrapper("gpu", program)
    struck = ptx.instrument(compiler.build_for_gpu(program, text, "sm_90", ptx=True).decode())
    assert "@mtc_now xor.b64" in struck
    assert not re.search(r"(?m)^\s*(st\.|bar\.warp).*\n\s*add.s64 mtc_left", struck)
    assert registers.build(program, text, "sm_90").startswith(b"\x7fELF")


@pytest.mark.gpu
def test_register_faults_have_every_likely_outcome():
    variants = {name: task for name, task in matrix_product.variants().items() if "-O3" in name}
    found = mtc.campaign(variants, matrix_product.matrices(32), faults=24, into="registers")
    print(found)
    for variant in found.variants.values():
        assert variant.counts["corrupted"] and variant.counts["masked"]
        assert 16 <= variant.exposed_bits / 32 / 32**2 <= 255


@pytest.mark.gpu
def test_the_shim_passes_structs_constants_and_shared_memory():
    task = awkward().partial(pair={"scale": 2, "shift": 0})
    found = mtc.campaign([task], {"x": np.ones((1, 32, 4))}, faults=1, into="registers")
    assert len(found.variants[task.name].trials) == 1


def test_the_example_multiplies_and_concludes(cpu_engine):
    variants, table = matrix_product.variants(), matrix_product.matrices(20)
    for task in variants.values():
        np.testing.assert_allclose(task.map(**table).result(), table["a"] @ table["b"], atol=1e-4)
    found = mtc.campaign(variants, table, faults=10, gpus=0)
    assert "times the speed of naive -O0" in matrix_product.conclusion(found)
