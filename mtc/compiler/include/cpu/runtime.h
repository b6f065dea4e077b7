// The state of the running thread, its output, and its ways to fail.
#pragma once

// A worker has one thread. While their addresses stay private, these live in registers.
static uint3 threadIdx, blockIdx;
static dim3 blockDim, gridDim;
constexpr int warpSize = 32;

#if defined(__SANITIZE_ADDRESS__)
#define MTC_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define MTC_ADDRESS_SANITIZER 1
#endif
#endif

#define MTC_QUOTE(text) #text
#define MTC_PREFIXED(prefix, name) MTC_QUOTE(prefix) #name
#define MTC_SYMBOL(name) MTC_PREFIXED(__USER_LABEL_PREFIX__, name)

namespace mtc {

namespace libc {
int flush(void* stream) asm(MTC_SYMBOL(fflush));
int read_clock(int clock, long* seconds_and_nanoseconds) asm(MTC_SYMBOL(clock_gettime));
void poison(const void* start, size_t bytes) asm(MTC_SYMBOL(__asan_poison_memory_region));
void unpoison(const void* start, size_t bytes) asm(MTC_SYMBOL(__asan_unpoison_memory_region));
}  // namespace libc

// In the sanitising mode, any access to poisoned bytes is reported with its source line.
#ifdef MTC_ADDRESS_SANITIZER
using libc::poison;
using libc::unpoison;
#else
inline void poison(const void*, size_t) {}
inline void unpoison(const void*, size_t) {}
#endif

static bool quiet;

constexpr unsigned most_shared_bytes = 256 * 1024;
alignas(1024) static char dynamic_shared[most_shared_bytes];

// A place in the user's source. As a default argument, it is the caller's.
struct Place {
  const char* file;
  int line;
  Place(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}
};

static char fault[1024];
static inline const char* fault_text() { return fault; }

// Leaves the kernel, so that run_grid returns non-zero.
static inline void abandon_grid();

__attribute__((cold)) static inline void fail(Place place, const char* what, const char* detail) {
  __builtin_snprintf(fault, sizeof fault,
                     "%s:%d: %s%s, in thread (%u, %u, %u) of block (%u, %u, %u)",
                     place.file, place.line, what, detail, threadIdx.x, threadIdx.y, threadIdx.z,
                     blockIdx.x, blockIdx.y, blockIdx.z);
  abandon_grid();
}

// False if the launch is beyond what any GPU allows.
static inline bool begin_grid(dim3 grid, dim3 block, unsigned shared_bytes) {
  if ((size_t)block.x * block.y * block.z > 1024 || shared_bytes > most_shared_bytes) {
    __builtin_strcpy(fault, "a block has at most 1024 threads and 256 KiB of shared memory");
    return false;
  }
  gridDim.x = grid.x, gridDim.y = grid.y, gridDim.z = grid.z;
  blockDim.x = block.x, blockDim.y = block.y, blockDim.z = block.z;
  poison(dynamic_shared, most_shared_bytes);
  unpoison(dynamic_shared, shared_bytes);
  return true;
}

// Sets `index` to each point of `size` in turn, x fastest.
#define MTC_FOR_EACH(index, size)           \
  for (unsigned z = 0; z < size.z; ++z)     \
    for (unsigned y = 0; y < size.y; ++y)   \
      for (unsigned x = 0; x < size.x; ++x) \
        if (index.x = x, index.y = y, index.z = z, true)

}  // namespace mtc

template <class... T> inline int mtc_printf(const char* format, T... values) {
  if (mtc::quiet) return 0;
  __builtin_printf(format, values...);
  mtc::libc::flush(nullptr);
  return sizeof...(values);
}
#define printf(...) mtc_printf(__VA_ARGS__)

#define assert(...) ((__VA_ARGS__) ? (void)0 : mtc::fail({}, "assertion failed: ", #__VA_ARGS__))
MTC_BUILTIN void __trap(mtc::Place place = {}) { mtc::fail(place, "__trap was called", ""); }
MTC_BUILTIN void __brkpt(mtc::Place place = {}) { mtc::fail(place, "__brkpt was called", ""); }

MTC_BUILTIN void* malloc(size_t bytes) { return __builtin_malloc(bytes); }
MTC_BUILTIN void free(void* memory) { __builtin_free(memory); }
MTC_BUILTIN void* memcpy(void* to, const void* from, size_t n) {
  return __builtin_memcpy(to, from, n);
}
MTC_BUILTIN void* memset(void* to, int byte, size_t n) { return __builtin_memset(to, byte, n); }

#ifdef __APPLE__
typedef unsigned long clock_t;
#else
typedef long clock_t;
#endif

// A tick is a nanosecond.
MTC_BUILTIN long long clock64() {
  long now[2];
  mtc::libc::read_clock(0, now);
  return now[0] * 1000000000LL + now[1];
}
MTC_BUILTIN clock_t clock() { return clock64(); }
MTC_BUILTIN void __nanosleep(unsigned nanoseconds) {
  for (long long end = clock64() + nanoseconds; clock64() < end;) {}
}
