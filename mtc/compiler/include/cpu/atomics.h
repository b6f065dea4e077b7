// Atomics and fences. Threads change over only where they wait, so plain arithmetic is atomic.
#pragma once

namespace mtc {

// Leaves its mark in the compiled object, from which we learn that sums depend on their order.
template <class T> inline void note_float_atomic() {
  if constexpr (!is_integer<T>) {
    [[maybe_unused]] static const char mark[] __attribute__((used)) = "mtc float atomic";
  }
}

}  // namespace mtc

#define MTC_ATOMIC_SCOPE(name, ...)                                   \
  template <class T> inline T name(T* address, mtc::Plain<T> value) { \
    T old = *address;                                                 \
    *address = (__VA_ARGS__);                                         \
    return old;                                                       \
  }
#define MTC_ATOMIC(name, ...)                 \
  MTC_ATOMIC_SCOPE(name, __VA_ARGS__)         \
  MTC_ATOMIC_SCOPE(name##_block, __VA_ARGS__) \
  MTC_ATOMIC_SCOPE(name##_system, __VA_ARGS__)

MTC_ATOMIC(atomicAdd, mtc::note_float_atomic<T>(), old + value)
MTC_ATOMIC(atomicSub, old - value)
MTC_ATOMIC(atomicExch, value)
MTC_ATOMIC(atomicMin, value < old ? value : old)
MTC_ATOMIC(atomicMax, value > old ? value : old)
MTC_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
MTC_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
MTC_ATOMIC(atomicAnd, old & value)
MTC_ATOMIC(atomicOr, old | value)
MTC_ATOMIC(atomicXor, old ^ value)

template <class T> inline T atomicCAS(T* address, mtc::Plain<T> expected, mtc::Plain<T> value) {
  T old = *address;
  if (old == expected) *address = value;
  return old;
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS

MTC_BUILTIN void __threadfence() {}
MTC_BUILTIN void __threadfence_block() {}
MTC_BUILTIN void __threadfence_system() {}
