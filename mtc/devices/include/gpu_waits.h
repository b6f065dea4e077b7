// The clock and the counters of finished calls, for both kinds of wrapper on a GPU.
namespace mtc_table {

constexpr unsigned DONE = ~0u;

MTC_INLINE u64 now() {
#ifdef __HIPCC_RTC__
  return 10 * wall_clock64();
#else
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
  return time;
#endif
}

// What was written before the counter got this value is visible afterwards.
MTC_INLINE unsigned acquire(const unsigned* counter) {
  unsigned seen;
#ifdef __HIPCC_RTC__
  seen = __atomic_load_n(counter, __ATOMIC_ACQUIRE);
#elif __CUDA_ARCH__ < 700
  seen = *(const volatile unsigned*)counter;
  __threadfence();
#else
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
#endif
  return seen;
}

}  // namespace mtc_table
