// Runs a kernel whose threads never wait for each other, as a plain loop.
#pragma once

namespace mtc {

namespace libc {
__attribute__((returns_twice)) int set_jump(void* buffer) asm(MTC_SYMBOL(_setjmp));
[[noreturn]] void long_jump(void* buffer, int value) asm(MTC_SYMBOL(_longjmp));
}  // namespace libc

alignas(16) static char way_out[1024];
static inline void abandon_grid() { libc::long_jump(way_out, 1); }

template <class F>
__attribute__((always_inline)) inline void run_threads(dim3 grid, dim3 block, F& body) {
  MTC_FOR_EACH(blockIdx, grid) {
    MTC_FOR_EACH(threadIdx, block) body();
  }
}

#if MTC_MAY_FAULT
// A function that calls setjmp is optimised poorly, so the loop stays out of it.
template <class F> __attribute__((noinline)) void run_threads_apart(dim3 grid, dim3 block, F body) {
  run_threads(grid, block, body);
}

template <class F> int run_grid(dim3 grid, dim3 block, unsigned shared_bytes, F body) {
  if (!begin_grid(grid, block, shared_bytes)) return 1;
  if (libc::set_jump(way_out)) return 1;
  run_threads_apart(grid, block, body);
  return 0;
}
#else
template <class F>
__attribute__((always_inline)) inline int run_grid(dim3 grid, dim3 block, unsigned shared_bytes,
                                                   F body) {
  if (!begin_grid(grid, block, shared_bytes)) return 1;
  run_threads(grid, block, body);
  return 0;
}
#endif

}  // namespace mtc
