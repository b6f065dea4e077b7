// Runs a kernel whose threads never wait for each other, as a plain loop.
#pragma once

namespace mtc {

namespace libc {
__attribute__((returns_twice)) int set_jump(void* buffer) asm(MTC_SYMBOL(_setjmp));
[[noreturn]] void long_jump(void* buffer, int value) asm(MTC_SYMBOL(_longjmp));
}  // namespace libc

alignas(16) static char way_out[1024];
static inline void abandon_grid() { libc::long_jump(way_out, 1); }

template <class F> __attribute__((noinline, cold)) void run_wide_grid(F body) {
  MTC_FOR_EACH(blockIdx, gridDim) {
    MTC_FOR_EACH(threadIdx, blockDim) body();
  }
}

// The masks change nothing, but show that `blockIdx.x * blockDim.x + threadIdx.x` can't overflow.
// Only then will GCC vectorise the loop.
constexpr unsigned usual_grid_mask = (1 << 20) - 1, block_mask = 2047;

template <class F>
#if MTC_MAY_FAULT
__attribute__((noinline))  // Code beside a setjmp is optimised poorly.
#endif
__attribute__((flatten)) inline void run_usual_grid(F body) {
  const dim3 block(blockDim.x & block_mask, blockDim.y, blockDim.z);
  MTC_FOR_EACH(blockIdx, gridDim) {
    const unsigned block_x = blockIdx.x & usual_grid_mask;
    MTC_FOR_EACH(threadIdx, block) {
      blockIdx.x = block_x;
      blockDim.x = block.x;
      body();
    }
  }
}

template <class F> inline int run_grid(dim3 grid, dim3 block, unsigned shared_bytes, F body) {
  if (!begin_grid(grid, block, shared_bytes)) return 1;
#if MTC_MAY_FAULT
  if (libc::set_jump(way_out)) return 1;
#endif
  if (grid.x > usual_grid_mask) run_wide_grid(body);
  else run_usual_grid(body);
  return 0;
}

}  // namespace mtc
