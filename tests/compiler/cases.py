"""Kernels that use one CUDA feature each, with the results that a GPU gives.

Each fills `out`, its last parameter.
"""

from dataclasses import dataclass, field

import numpy as np

from mtc.compiler import describe, texture


@dataclass
class Case:
    source: str
    expected: np.ndarray
    arguments: dict = field(default_factory=dict)
    block: int | tuple = 64
    grid: int | tuple = 1
    shared_bytes: int = 0
    name: str | None = None
    constants: dict = field(default_factory=dict)
    tolerance: float = 0
    lacking: tuple = ()  # The devices that refuse it.

    def program(self):
        return describe(self.source, self.name, constants=self.constants)

    def check(self, result):
        assert result.dtype == self.expected.dtype
        np.testing.assert_allclose(result, self.expected, rtol=self.tolerance, atol=self.tolerance)


def ints(values):
    return np.array(values, np.int32)


def columns(dtype, *values):
    return np.stack(np.broadcast_arrays(*values), axis=1).astype(dtype).ravel()


T = np.arange(64)
LANE, WARP = T % 32, T // 32
X = np.linspace(0.05, 0.95, 64, dtype=np.float32)
HALVES = np.concatenate([X[:56] * 7, [0, -1, 6e-8, 3e-8, 6.1e-5, 65504, 2049, -2051]]).astype("f4")
Z = (X + 1j * X[::-1]).astype(np.complex64)

CASES = {
    "whole program": Case(
        r"""
        #include <iostream>
        #include <vector>
        #include "stdio.h"
        #include <cuda_runtime.h>
        using namespace std;
        #define CHECK(call) do { if (call) { cerr << #call; exit(1); } } while (0)
        #define HD __host__ __device__
        vector<int> history;
        int scale = 5;
        struct Counter {
          int step;
          Counter() { cout << "made"; }
          HD explicit Counter(int step) : step{step} {}
          HD int next(int x) const;
          void print(ostream& to) const { to << step; }
          __device__ void unused() { asm("trap;"); }
        };
        HD int Counter::next(int x) const { return x + step; }
        int max(int a, int b) { history.push_back(a); return a > b ? a : b; }
        __global__ void count(uint32_t scale, int* out) {
          out[threadIdx.x] = Counter(scale).next(max((int)threadIdx.x, 2)) + (INT_MAX > M_PI);
        }
        int main() { int* p; CHECK(cudaMalloc(&p, 256)); count<<<1, 64>>>(3, p); }
        """,
        ints(np.maximum(T, 2) + 4),
        {"scale": 3},
    ),
    "template in a namespace": Case(
        """
        #define TILE 4
        namespace outer::inner { namespace {
        typedef double real;
        template <class T> struct Twice { __device__ T operator()(T x) const { return 2 * x; } };
        }
        template <class T, int N>
        static __global__ void __launch_bounds__(64) fill(T start, real* __restrict__ out) {
        #pragma unroll TILE
          for (int i = 0; i < N; ++i) out[threadIdx.x] += Twice<T>()(start);
        }
        template __global__ void fill<int, 1>(int, real*);
        }""",
        np.full(64, 12.0),
        {"start": 1.5},
        name="fill<float, TILE>",
    ),
    "kernel made by a macro": Case(
        r"""
        #define ARGUMENTS(T) T step, T* out
        #define MAKE(T) \
          extern "C" __global__ void ramp_##T(ARGUMENTS(T)) \
          { out[threadIdx.x] = step * threadIdx.x; } \
          void launch_##T(T* p) { ramp_##T<<<1, 1>>>(1, p); }
        MAKE(float) MAKE(int)""",
        ints(3 * T),
        {"step": 3},
        name="ramp_int",
    ),
    "names of the C library": Case(
        """
        extern "C" {
        __device__ int index(int x) { return x + 1; }
        __global__ void select(int time, int* out) {
          if (time < 0) __assert_fail("time < 0", __FILE__, __LINE__, "select");
          out[threadIdx.x] = index(time);
        }
        }""",
        ints([8] * 64),
        {"time": 7},
    ),
    "part of a PyTorch extension": Case(
        """
        #include <torch/extension.h>
        using fp16 = at::Half;
        template <class T> struct Wider { using type = double; };
        template <> struct Wider<c10::BFloat16> { using type = float; };
        __device__ int twice(int x) { return 2 * x; }
        __device__ fp16 twice(fp16 x) { return x + x; }
        template <class T> __global__ void k(T* out) {
          auto wide = [] __host__ __device__ (T x) { return typename Wider<T>::type(x); };
          out[threadIdx.x] = twice(wide(threadIdx.x));
        }
        template <> __global__ void k<fp16>(fp16* out) {}
        void run(torch::Tensor t) { k<int><<<1, 64>>>(t.data_ptr<int>()); }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }""",
        ints(2 * T),
        name="k<int>",
    ),
    "standard library": Case(
        """
        #include <algorithm>
        #include <array>
        #include <cstdint>
        #include <tuple>
        #include <type_traits>
        using std::min;
        template <class T> __device__ std::enable_if_t<std::is_integral_v<T>, T> next(T x) {
          return x + 1;
        }
        __global__ void k(std::int32_t n, int* out) {
          std::array<int, 2> both = {n, next(n)};
          std::swap(both[0], both[1]);
          auto pair = std::make_pair(both[0], std::clamp(both[1], 0, 3));
          auto all = std::make_tuple(pair.first, pair.second, min(n, 1));
          out[0] = std::get<0>(all), out[1] = std::get<1>(all), out[2] = std::get<2>(all);
        }""",
        ints([6, 3, 1]),
        {"n": 5},
        block=1,
    ),
    "classes": Case(
        """
        struct Shape {
          __device__ virtual int sides() const { return 0; }
        };
        struct Square : Shape {
          struct Corner { int angle : 8; __device__ int degrees() const { return angle; } };
          Corner corners[4] = {{90}, {90}, {90}, {90}};
          __device__ int sides() const override;
          __device__ ~Square();
          __device__ const Corner* begin() const { return corners; }
          __device__ const Corner* end() const { return corners + 4; }
          template <int N> static __device__ int times(int x) { return N * x; }
        };
        __device__ int Square::sides() const { return 4; }
        __device__ Square::~Square() {}
        __global__ void k(int* out) {
          Square square;
          const Shape& shape = square;
          for (auto corner : square) *out += corner.degrees();
          *out += Square::times<1000>(shape.sides());
        }""",
        ints([4360]),
        block=1,
    ),
    "three dimensions": Case(
        """__global__ void k(int* out) {
          int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
          int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
          assert(thread < 24);
          if (block < 0) printf("block %d\\n", block);
          out[block * 24 + thread] = block * 24 + thread;
        }""",
        ints(range(12 * 24)),
        block=(4, 3, 2),
        grid=(2, 3, 2),
    ),
    "vectors and operators": Case(
        """
        inline __device__ float4 operator*(float4 a, float b) {
          return make_float4(a.x * b, a.y * b, a.z * b, a.w * b);
        }
        __global__ void k(const float* x, int2 by, float* out) {
          ((float4*)out)[threadIdx.x] = ((const float4*)x)[threadIdx.x] * (by.x - by.y);
        }""",
        X * 2,
        {"x": X, "by": (5, 3)},
        block=16,
    ),
    "constants": Case(
        """
        struct Line { float slope; int offset; };
        namespace fit { static __constant__ Line line; }
        __constant__ int table[8], unused;
        __constant__ int fixed[2] = {100, 200};
        __global__ void k(int* out) {
          int t = threadIdx.x;
          out[t] = fit::line.slope * t + fit::line.offset + table[t % 8] + fixed[t % 2];
        }""",
        ints(2 * T + 1 + np.resize([5, 6, 7, 0, 0, 0, 0, 0], 64) + np.resize([100, 200], 64)),
        constants={"line": {"slope": 2, "offset": 1}, "table": [5, 6, 7], "unused": 1},
    ),
    "barriers in a full block": Case(
        """
        template <class T> struct Shared {
          __device__ operator T*() {
            extern __shared__ __align__(8) char bytes[];
            return (T*)bytes;
          }
        };
        __global__ void k(int* out) {
          int* sums = Shared<int>();
          static __shared__ int block;
          if (threadIdx.x == 1023) block = blockIdx.x;
          sums[threadIdx.x] = threadIdx.x;
          for (int half = 512; half; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
          }
          if (threadIdx.x == 0) out[blockIdx.x] = sums[0] + block;
        }""",
        ints(523776 + np.arange(3)),
        block=1024,
        grid=3,
        shared_bytes=4096,
    ),
    "return above a barrier": Case(
        """__global__ void k(int* out) {
          __shared__ int seen[40];
          if (threadIdx.x >= 40) return;
          seen[threadIdx.x] = threadIdx.x;
          __syncthreads();
          out[threadIdx.x] = seen[39 - threadIdx.x];
        }""",
        ints(range(39, -1, -1)),
    ),
    "counting barriers": Case(
        """__global__ void k(int* out) {
          int t = threadIdx.x, count = __syncthreads_count(t % 3 == 0);
          int any = __syncthreads_or(t == 9), all = __syncthreads_and(t != 9);
          out[t] = count * 100 + !!any * 10 + !!all;
        }""",
        ints([2210] * 64),
    ),
    "shuffles": Case(
        """__global__ void k(double* out) {
          double t = threadIdx.x;
          out += 6 * threadIdx.x;
          out[0] = __shfl_sync(~0u, t, 35, 16);
          out[1] = __shfl_up_sync(~0u, t, 3);
          out[2] = __shfl_down_sync(~0u, t, 3, 8);
          out[3] = __shfl_xor_sync(~0u, t, 5);
          if (threadIdx.x % 32 < 16) out[4] = __shfl_sync(0xffff, t, 2);
          __syncwarp();
          out[5] = __shfl_xor(t, 1);
        }""",
        columns(
            "f8",
            T // 16 * 16 + 3,
            np.where(LANE >= 3, T - 3, T),
            np.where(T % 8 < 5, T + 3, T),
            T ^ 5,
            np.where(LANE < 16, WARP * 32 + 2, 0),
            T ^ 1,
        ),
    ),
    "votes": Case(
        """__global__ void k(unsigned* out) {
          int t = threadIdx.x;
          out += 4 * t;
          out[0] = __ballot_sync(~0u, t % 4 == t / 32);
          out[1] = !!__any_sync(~0u, t == 40);
          out[2] = !!__all_sync(~0u, t != 40);
          out[3] = __match_any_sync(~0u, t / 8);
        }""",
        columns("u4", 0x11111111 << WARP, WARP, 1 - WARP, 0xFF << LANE // 8 * 8),
    ),
    "warps in step through volatile memory": Case(
        """
        __device__ void scan(volatile int* sums, int t) {
          for (int step = 1; step < 32; step *= 2) sums[t] += sums[t - step];
        }
        __global__ void k(int* out) {
          __shared__ int padded[2][64];
          int lane = threadIdx.x % 32, *sums = padded[threadIdx.x / 32];
          sums[lane] = 0;
          sums[32 + lane] = lane;
          __syncthreads();
          scan(sums, 32 + lane);
          volatile int *unused = sums, *mirror = sums + 32;
          mirror[lane] = mirror[31 - lane];
          ((volatile int*)sums)[32 + lane] = mirror[31 - lane];
          out[threadIdx.x] = sums[32 + lane];
        }""",
        ints(LANE * (LANE + 1) // 2),
    ),
    "cooperative groups": Case(
        """
        #include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cooperative_groups/scan.h>
        namespace cg = cooperative_groups;
        __global__ void k(int* out) {
          __shared__ int first;
          cg::thread_block block = cg::this_thread_block();
          auto tile = cg::tiled_partition<8>(block);
          int t = block.thread_rank();
          if (t == 63) first = block.group_index().x;
          cg::sync(block);
          out += 5 * cg::this_grid().thread_rank();
          out[0] = cg::reduce(tile, t, cg::plus<int>());
          out[1] = cg::exclusive_scan(tile, 2);
          out[2] = tile.shfl_down(t, 2) + first;
          out[3] = tile.ballot(t % 2);
          out[4] = tile.meta_group_rank();
        }""",
        np.concatenate(
            [
                columns(
                    "i4", T // 8 * 64 + 28, T % 8 * 2, T + 2 * (T % 8 < 6) + block, 0xAA, T // 8
                )
                for block in range(2)
            ]
        ),
        grid=2,
    ),
    "integer atomics": Case(
        """__global__ void k(unsigned* out) {
          unsigned t = threadIdx.x;
          atomicAdd(out, t), atomicMax(out + 1, t), atomicOr(out + 2, 1u << t % 5);
          atomicInc(out + 3, 9), atomicDec(out + 4, 9), atomicCAS(out + 5, 0u, 7u);
        }""",
        np.array([4032, 63, 31, 8, 2, 7], np.uint32),
        grid=2,
    ),
    "math": Case(
        """
        #include <cmath>
        #include <algorithm>
        #include <limits>
        #include <math_constants.h>
        __global__ void k(const float* in, float* out) {
          float x = in[threadIdx.x], s, c;
          out += 10 * threadIdx.x;
          __sincosf(x, &s, &c);
          out[0] = s * s + c * c;
          out[1] = __expf(__logf(x));
          out[2] = std::erf(erfinvf(x));
          out[3] = normcdf(normcdfinv((double)x));
          out[4] = sinpif(x) - std::sin(CUDART_PI_F * x);
          out[5] = rsqrt(x) * sqrt(x) + pow(x, 2) - __fdividef(x * x, 1.f);
          out[6] = std::min(x, std::numeric_limits<float>::max());
          out[7] = fmaxf(NAN, min(x, INFINITY));
          out[8] = __saturatef(2 * x);
          out[9] = abs(-x);
        }""",
        columns("f4", 1, X, X, X, 0, 1, X, X, np.minimum(2 * X, 1), X),
        {"in": X},
        tolerance=1e-5,
    ),
    "bit intrinsics": Case(
        """__global__ void k(int n, float tiny, int* out) {
          uint64_t wide = umin(n, 99);
          int64_t zero = wide - n;
          int values[] = {
            __popc(n), __clz(n), __clz(zero), __ffs(n), (int)__brev(n), __mul24(n, -2),
            (int)__umulhi(n << 20, 1 << 20), (int)__byte_perm(n, 0x11, 0x7740),
            __float2int_rn(n + 0.5f), __float2int_rd(-tiny), __float2int_rz(n * 1e20f),
            __float_as_int(__fadd_rn(1, tiny)),
          };
          for (int i = 0; i < 12; ++i) out[i] = values[i];
        }""",
        ints([2, 28, 32, 3, 0x30000000, -24, 3072, 0x110C, 12, -1, 2**31 - 1, 0x3F800000]),
        {"n": 12, "tiny": 1e-10},
        block=1,
    ),
    "half": Case(
        """
        #include <cuda_fp16.h>
        __global__ void k(const float* x, half* out) {
          half h = __float2half(x[threadIdx.x]);
          __half2 pair = __hmul2(__half2half2(h), __floats2half2_rn(1.f, 0.3f));
          out[2 * threadIdx.x] = __low2half(pair);
          out[2 * threadIdx.x + 1] = __high2half(pair);
        }""",
        columns("f2", HALVES.astype("f2"), HALVES.astype("f2") * np.float16(0.3)),
        {"x": HALVES},
    ),
    "bfloat16": Case(
        """
        #include <cuda_bf16.h>
        __global__ void k(const float* x, float* out) {
          out[threadIdx.x] = __bfloat162float(__float2bfloat16(x[threadIdx.x]));
        }""",
        np.array([1, 1.015625, -256, 2.0**100], np.float32),
        {"x": np.array([1.00390625, 1.01171875, -257, 2.0**100], np.float32)},
        block=4,
    ),
    "cuComplex": Case(
        """
        #include <cuComplex.h>
        __global__ void k(const cuFloatComplex* z, cuComplex* out) {
          cuComplex a = z[threadIdx.x];
          out[threadIdx.x] = cuCdivf(cuCmulf(a, a), cuCaddf(cuConjf(a), make_cuComplex(1, 0)));
        }""",
        Z * Z / (Z.conj() + 1),
        {"z": Z},
        tolerance=1e-5,
    ),
    "CuPy's complex": Case(
        """
        #include <cupy/complex.cuh>
        float damping() { return 0.5f; }
        extern "C" __global__ void k(const complex<float>* z, complex<float>* out) {
          complex<float> a = z[threadIdx.x];
          out[threadIdx.x] = exp(a) * damping() + sqrt(-a) / conj(a) + sin(a) * abs(a);
        }""",
        np.exp(Z) * 0.5 + np.sqrt(-Z) / Z.conj() + np.sin(Z) * abs(Z),
        {"z": Z},
        tolerance=1e-5,
    ),
    "Thrust's complex": Case(
        """
        #include <thrust/complex.h>
        #include <thrust/device_vector.h>
        __global__ void k(const thrust::complex<float>* z, thrust::complex<float>* out) {
          out[threadIdx.x] = thrust::log(z[threadIdx.x]);
        }""",
        np.log(Z),
        {"z": Z},
        tolerance=1e-5,
    ),
    "CUB": Case(
        """
        #include <cub/cub.cuh>
        __global__ void k(int* out) {
          using Reduce = cub::BlockReduce<int, 64>;
          __shared__ Reduce::TempStorage storage;
          int largest = Reduce(storage).Reduce(threadIdx.x + blockIdx.x, cub::Max());
          if (threadIdx.x == 0) out[blockIdx.x] = largest;
        }""",
        ints([63, 64]),
        grid=2,
        lacking=("AMD",),
    ),
    "cuRAND": Case(
        """
        #include <curand_kernel.h>
        __global__ void k(float* out) {
          curandStatePhilox4_32_10_t state;
          curand_init(7, threadIdx.x, 0, &state);
          for (int i = 0; i < 10000; ++i) out[threadIdx.x] += curand_uniform(&state) / 10000;
        }""",
        np.full(64, 0.5, np.float32),
        tolerance=0.02,
        lacking=("AMD",),
    ),
    "CUB's scans": Case(
        """
        #include <cub/cub.cuh>
        __global__ void k(int* out) {
          using Scan = cub::BlockScan<int, 16, cub::BLOCK_SCAN_WARP_SCANS, 4>;
          __shared__ cub::WarpScan<int, 8>::TempStorage of_eight[8];
          __shared__ cub::WarpReduce<int>::TempStorage of_warp[2];
          __shared__ Scan::TempStorage of_block;
          int t = threadIdx.y * 16 + threadIdx.x, pair[2] = {t, 1};
          out += 5 * t;
          Scan(of_block).ExclusiveSum(pair, pair, out[0]);
          out[1] = pair[1];
          cub::WarpScan<int, 8>(of_eight[t / 8]).InclusiveSum(1, out[2]);
          __syncthreads();
          Scan(of_block).ExclusiveScan(t, out[3], 9, cub::Max());
          int sum = cub::WarpReduce<int>(of_warp[t / 32]).Sum(t, 3);
          out[4] = t % 32 ? 0 : sum;
        }""",
        columns(
            "i4", 2080, np.cumsum(T) + T, T % 8 + 1, (T - 1).clip(9), (LANE == 0) * (3 * T + 3)
        ),
        block=(16, 4),
        lacking=("AMD",),
    ),
    "structs that hold pointers": Case(
        """
        struct Matrix { short width; const float* elements; };
        class Problem {
          Matrix terms[2];
          double weights[2];
         public:
          __device__ double at(int term, int row) const {
            return weights[term] * terms[term].elements[row * terms[term].width];
          }
        };
        __global__ void k(const Problem p, const float2& offset, int& step, double* out) {
          out[threadIdx.x] = p.at(0, threadIdx.x) + p.at(1, threadIdx.x) + offset.y + step;
        }""",
        2.0 * T + 3 * 2 * T + 6 + 7,
        {
            "p_terms_0_width": 1,
            "p_terms_0_elements": T.astype("f4"),
            "p_terms_1_width": 2,
            "p_terms_1_elements": np.arange(128, dtype="f4"),
            "p_weights": (2, 3),
            "offset": (5, 6),
            "step": ints([7]),
        },
    ),
    "library types as template arguments": Case(
        """
        #include <cuda_fp16.h>
        #include <mma.h>
        using namespace nvcuda;
        template <class I, class T, class Op, int start = 0>
        __global__ void k(I n, int m, T* out) { out[threadIdx.x] = float(Op()(n, m)); }""",
        np.full(64, 5, np.float16),
        {"n": 3, "m": 2},
        name="k<std::uint8_t, half, std::plus<int>>",
    ),
    "PyTorch's types": Case(
        """
        #include <torch/extension.h>
        using namespace at;
        template <class T> struct Bias { static constexpr int value = 0; };
        template <> struct Bias<c10::Half> { static constexpr int value = 1; };
        template <class T> C10_LAUNCH_BOUNDS_1(64) __global__ void k(
            const torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> x, T* out) {
          CUDA_KERNEL_LOOP(row, x.size(0)) {
            acc_type<T, true> sum = Bias<T>::value;
            for (int i = 0; i < x.size(1); ++i) sum += x[row][i] * 2;
            out[row] = sum > x[0][0] ? T(sum) - T(0.5) : -x[0][1];
            out[row] += max(float(BFloat16(257)), 0.f);
          }
        }""",
        np.float16(8 * T + 3 - 0.5 + 256),
        {"x_values": np.arange(128, dtype="f2").reshape(64, 2), "x_shape": (64, 2)},
        name="k<at::Half>",
        block=16,
    ),
    "textures": Case(
        """
        __global__ void k(cudaTextureObject_t image, cudaTextureObject_t colours, float* out) {
          out[2 * threadIdx.x] = tex2D<float>(image, threadIdx.x / 4.f + 0.5f, 1);
          out[2 * threadIdx.x + 1] = tex1Dfetch<uchar2>(colours, threadIdx.x).y;
        }""",
        columns("f4", (T / 4).clip(0, 7) + 4, np.where(T < 32, 2 * T + 1, 0)),
        {
            "image": texture(T.reshape(8, 8).astype("f4"), filter="linear"),
            "colours": texture(T.reshape(32, 2).astype("u1"), channels=2),
        },
    ),
    "tables of pointers": Case(
        """
        template <class T> __global__ void k(T const* const*, void* raw[], T* out);
        template <class T>
        __global__ void k(T const* const* __restrict__ rows, void* raw[], T* out) {
          rows += 1;
          out[threadIdx.x] = rows[threadIdx.x / 32][threadIdx.x % 32] + **rows + *(T*)raw[1];
        }""",
        ints(np.where(WARP, LANE, 32 + LANE) + 32 + 7),
        {
            "rows_values": ints(T),
            "rows_offsets": np.int64([5, 32, 0]),
            "raw_values": ints([6, 7]).view("u1"),
            "raw_offsets": np.int64([0, 4]),
        },
        name="k<int>",
    ),
    "members that only the host uses": Case(
        """
        #include <memory>
        #include <vector>
        using std::vector;
        typedef std::map<std::string, std::vector<int>> Index;
        struct Node { int weight; Node* next; };
        template <class T> class Image {
          std::shared_ptr<T> owner;
          vector<T> copy, older[2];
          std::string title = "none";
          Index index;
          cudaStream_t stream;
          void (*on_change)();
          T* pixels;
          int width;
          using Clock = std::chrono::steady_clock;
          static T* any();
          static char kind_of(T*);
         public:
          ~Image() { copy.clear(); }
          __host__ __device__ T at(int i) const {
            if (i >= width) throw std::out_of_range("past the end");
            return pixels[i] * sizeof(kind_of(any()));
          }
        };
        __global__ void k(Image<int> image, const Node* nodes, int* out) {
          out[threadIdx.x] = image.at(threadIdx.x) + nodes[1].weight;
        }""",
        ints(3 * T + 9),
        {
            "image_pixels": ints(3 * T),
            "image_width": 64,
            "nodes": np.array(
                [(8,), (9,)], {"names": ["weight"], "formats": ["i4"], "itemsize": 16}
            ),
        },
    ),
    "the ways of header libraries": Case(
        """
        #include <complex>
        #include <cstdint>
        #include <thrust/tuple.h>
        #define JOINED(a, b) a##b
        #define UNIQUE(a, b) JOINED(a, b)
        namespace lib {
        using ::std::floor;
        typedef std::int64_t int64_t;
        using extent = decltype(dim3::x);
        template <int axis> __device__ extent size() { return 0; }
        template <> __device__ extent size<0>() { return blockDim.x; }
        }
        using namespace std;
        __global__ void k(int64_t big, int64_t* out) {
          static_assert(is_same<lib::int64_t, long>::value);
          std::add_const_t<int> UNIQUE(a, __COUNTER__) = 1, UNIQUE(a, __COUNTER__) = 2;
          thrust::tuple<int, float> both = thrust::make_tuple(a1, 2.5f);
          out[0] = lib::size<0>();
          out[1] = thrust::get<0>(both) * lib::floor(thrust::get<1>(both));
          out[2] = (__int128)big * big >> 64;
          out[3] = std::max({a0, 7, 3}) + std::modulus<int>()(7, 4);
          out[4] = std::abs(std::complex<float>(3, 4)) + std::abs(-1.5f);
        }""",
        np.int64([64, 4, 1 << 16, 10, 6]),
        {"big": 1 << 40},
    ),
    "a name that the kernel shares": Case(
        """
        __global__ void twice(const double* x, double* out);
        __device__ int twice(int x) { return 2 * x; }
        __global__ void twice(int* out) { out[threadIdx.x] = twice(threadIdx.x); }""",
        ints(2 * T),
    ),
    "subnormal numbers and NaN in conversions": Case(
        r"""
        __global__ void k(float tiny, double nan, int* out) {
          float root, power;
          asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(tiny));
          asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(tiny - 140));
          out[0] = root == INFINITY;
          out[1] = __float_as_int(power);
          asm("cvt.rni.s32.f64 %0, %1;" : "=r"(out[2]) : "d"(nan));
          out[3] = __double2int_rn(nan);
          out[4] = __float2int_rn(nan);
        }""",
        ints([1, 0, -(2**31), -(2**31), 0]),
        {"tiny": 1e-40, "nan": np.nan},
    ),
    "types of its own that are named like the host's": Case(
        """
        using namespace std;
        template <class function> struct Holder { function held; };
        struct Outer { struct stack { int depth; }; stack own; };
        __global__ void k(int* out) {
          out[threadIdx.x] = Holder<int>{2}.held + Outer{{3}}.own.depth;
        }""",
        ints([5] * 64),
    ),
    "simple inline PTX": Case(
        r"""
        __device__ int twice(int x) { return 2 * x; }
        __device__ int twice(double) { asm("pmevent 1;"); return 0; }
        __global__ void k(const int* x, int* out) {
          int t = threadIdx.x + 8 * threadIdx.y, *mine = out + 12 * t;
          asm("mov.u32 %0, %%laneid;" : "=r"(*mine++));
          asm volatile("mov.u32 %0, %%lanemask_gt;\n\t" "not.b32 %0, %0;" : "=r"(*mine++));
          asm("bfe.u32 %0, %1, %2, 4;" : "=r"(*mine++) : "r"(0x87654321), "r"(t));
          *mine = 0x1111;
          asm("bfi.b32 %0, %1, %0, 4, %2;" : "+r"(*mine++) : "r"(t), "n"(8));
          asm("prmt.b32 %0, %1, %2, 0x4890;" : "=r"(*mine++) : "r"(0x8001), "r"(t));
          asm("lop3.b32 %0, %1, 0x33, 0x40, 0xea;" : "=r"(*mine++) : "r"(t));
          asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(*mine++) : "f"(4.5f * (t - 32)));
          asm("ld.global.nc.v2.s32 {%0, %1}, [%2+8];" : "=r"(mine[0]), "=r"(mine[1]) : "l"(x));
          int low, high;
          double whole;
          asm("mov.b64 {%0,%1}, %2;" : "=r"(low), "=r"(high) : "d"(t + 0.1));
          asm("mov.b64 %0, {%1,%2};" : "=d"(whole) : "r"(low), "r"(high));
          mine[2] = whole == t + 0.1 && high == __double2hiint(whole);
          float power;
          asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(t % 8 + 0.f));
          mine[3] = rintf(power);
          asm volatile("st.global.u32 [%0], %1; membar.gl;" :: "l"(mine + 4), "r"(twice(t)));
          if (t == 64) asm("trap;");
        }""",
        columns(
            "i4",
            *(LANE, ints((2 << LANE) - 1), 0x87654321 >> T & 15, 0x1001 | T << 4, T << 24 | 0xFF01),
            *(T & 0x33 | 0x40, np.rint(4.5 * (T - 32)).clip(-128, 127), -7, 9),
            *(1, 2 ** (T % 8), 2 * T),
        ),
        {"x": ints([0, 0, -7, 9])},
        block=(8, 8),
        lacking=("AMD",),
    ),
    "packed arithmetic": Case(
        """__global__ void k(unsigned a, unsigned b, unsigned* out) {
          out[0] = __vadd4(a, b), out[1] = __vaddus4(a, b), out[2] = __vsubss4(a, b);
          out[3] = __vcmpgts4(a, b), out[4] = __vcmpgtu4(a, b), out[5] = __vmaxs2(a, b);
          out[6] = __vabsdiffu4(a, b), out[7] = __vsadu4(a, b), out[8] = __vneg2(a);
        }""",
        np.uint32(
            [
                *(0x81017E03, 0x81FFFF03, 0x80FD7FFF, 0x0000FF00, 0xFFFF0000, 0x01027F01),
                *(0x7FFD8001, 0x7F + 0xFD + 0x80 + 1, 0x7F0180FF),
            ]
        ),
        {"a": 0x80FF7F01, "b": 0x0102FF02},
        block=1,
        lacking=("AMD",),
    ),
    "hardware block index": Case(
        """__global__ void k(int* out) {
          int block;
          asm("mov.u32 %0, %%ctaid.x;" : "=r"(block));
          out[block] = blockIdx.x;
        }""",
        ints(range(5)),
        grid=5,
        lacking=("CPU", "AMD"),
    ),
    "grid synchronisation": Case(
        """
        #include <cooperative_groups.h>
        __global__ void k(int* out) {
          auto grid = cooperative_groups::this_grid();
          out[blockIdx.x] = blockIdx.x;
          grid.sync();
          out[4 + blockIdx.x] = out[3 - blockIdx.x];
        }""",
        ints([0, 1, 2, 3, 3, 2, 1, 0]),
        block=1,
        grid=4,
        lacking=("CPU", "AMD"),
    ),
}
ON_CPU = [name for name, case in CASES.items() if "CPU" not in case.lacking]
ON_AMD = [name for name, case in CASES.items() if "AMD" not in case.lacking]
