// Barriers, shuffles and votes.
#pragma once

#define MTC_HERE mtc::Place place = {}

template <class = void> MTC_INLINED void __syncthreads(MTC_HERE) { mtc::barrier(place); }
MTC_BUILTIN int __syncthreads_count(int vote, MTC_HERE) {
  mtc::team.votes += vote != 0;
  mtc::barrier(place);
  return mtc::team.last_votes;
}
MTC_BUILTIN int __syncthreads_or(int vote, MTC_HERE) {
  return __syncthreads_count(vote, place) > 0;
}
MTC_BUILTIN int __syncthreads_and(int vote, MTC_HERE) { return !__syncthreads_or(!vote, place); }

namespace mtc {

template <class T> Word to_word(T value) {
  static_assert(sizeof(T) <= 8, "warp operations take values of up to 8 bytes");
  Word word = 0;
  __builtin_memcpy(&word, (const void*)&value, sizeof(T));
  return word;
}

// A lane that takes no part reads as zero.
template <class T> MTC_INLINED T shuffle(unsigned mask, T value, int source, Place place) {
  unsigned members = exchange(mask, to_word(value), place);
  Word word = members >> source & 1 ? warp.shown[source] : 0;
  __builtin_memcpy((void*)&value, &word, sizeof(T));
  return value;
}

// Folds the members' values into `total`. The lowest runs first, and does it for all.
template <class T, class F>
MTC_INLINED T fold(unsigned mask, T value, T total, F combine, Place place) {
  unsigned members = exchange(mask, value, place), lowest = __builtin_ctz(members);
  if (lane_id() == lowest) {
    MTC_FOR_LANES(lane, members) total = combine(total, (T)warp.shown[lane]);
    warp.shown[lowest] = total;
  }
  return warp.shown[lowest];
}

// `offset` counts from the start of this lane's group of `width`. Outside it, a lane reads itself.
inline int lane_in_group(int offset, int width) {
  return offset < 0 || offset >= width ? lane_id() : (lane_id() & -width) + offset;
}

// What `s[i] = x` becomes where `s` is volatile: all lanes read before any writes.
template <class T> struct InStep {
  T& target;
  Place place;

#define MTC_ASSIGN_IN_STEP(op)                        \
  template <class V> Plain<T> operator op(V value) {  \
    Plain<T> updated = const_cast<Plain<T>&>(target); \
    updated op value;                                 \
    fall_into_step(place);                            \
    const_cast<Plain<T>&>(target) = updated;          \
    fall_into_step(place);                            \
    return updated;                                   \
  }
  MTC_ASSIGN_IN_STEP(=) MTC_ASSIGN_IN_STEP(+=) MTC_ASSIGN_IN_STEP(-=) MTC_ASSIGN_IN_STEP(*=)
  MTC_ASSIGN_IN_STEP(/=) MTC_ASSIGN_IN_STEP(%=) MTC_ASSIGN_IN_STEP(&=) MTC_ASSIGN_IN_STEP(|=)
  MTC_ASSIGN_IN_STEP(^=) MTC_ASSIGN_IN_STEP(<<=) MTC_ASSIGN_IN_STEP(>>=)
};
template <class T> InStep<T> in_step(T& target, MTC_HERE) { return {target, place}; }

}  // namespace mtc

MTC_BUILTIN unsigned __activemask(MTC_HERE) { return mtc::fall_into_step(place); }

#define MTC_WARP_REDUCTION(name, start, combined)                                    \
  template <class T> auto __reduce_##name##_sync(unsigned mask, T value, MTC_HERE) { \
    using Int = decltype(+value);                                                    \
    auto combine = [](Int a, Int b) -> Int { return combined; };                     \
    return mtc::fold<Int>(mask, value, start, combine, place);                       \
  }
MTC_WARP_REDUCTION(add, 0, (unsigned)a + b)
MTC_WARP_REDUCTION(min, value, min(a, b))
MTC_WARP_REDUCTION(max, value, max(a, b))
MTC_WARP_REDUCTION(and, value, a & b)
MTC_WARP_REDUCTION(or, 0, a | b)
MTC_WARP_REDUCTION(xor, 0, a ^ b)

MTC_BUILTIN unsigned __ballot_sync(unsigned mask, int vote, MTC_HERE) {
  return __reduce_or_sync(mask, unsigned(vote != 0) << mtc::lane_id(), place);
}
MTC_BUILTIN void __syncwarp(unsigned mask = ~0u, MTC_HERE) { mtc::exchange(mask, 0, place); }
MTC_BUILTIN int __any_sync(unsigned mask, int vote, MTC_HERE) {
  return __ballot_sync(mask, vote, place) != 0;
}
MTC_BUILTIN int __all_sync(unsigned mask, int vote, MTC_HERE) {
  return !__any_sync(mask, !vote, place);
}

template <class T> unsigned __match_any_sync(unsigned mask, T value, MTC_HERE) {
  mtc::Word own = mtc::to_word(value);
  unsigned members = mtc::exchange(mask, own, place), equals = 0;
  MTC_FOR_LANES(lane, members) equals |= unsigned(mtc::warp.shown[lane] == own) << lane;
  return equals;
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* all_equal, MTC_HERE) {
  unsigned members = __ballot_sync(mask, 1, place);
  *all_equal = __match_any_sync(mask, value, place) == members;
  return *all_equal ? mask : 0;
}

#define MTC_SHUFFLE(name, source)                                                                \
  template <class T>                                                                             \
  MTC_INLINED T name##_sync(unsigned mask, T value, int step, int width = 32, MTC_HERE) {        \
    int lane = mtc::lane_id(), rank = lane & (width - 1);                                        \
    return mtc::shuffle(mask, value, source, place);                                             \
  }                                                                                              \
  template <class T> T name(T value, int step, int width = 32, MTC_HERE) {                       \
    return name##_sync(__activemask(place), value, step, width, place);                          \
  }
MTC_SHUFFLE(__shfl, mtc::lane_in_group(step & (width - 1), width))
MTC_SHUFFLE(__shfl_up, mtc::lane_in_group(rank - (step & 31), width))
MTC_SHUFFLE(__shfl_down, mtc::lane_in_group(rank + (step & 31), width))
MTC_SHUFFLE(__shfl_xor, (lane ^ (step & 31)) < (lane & -width) + width ? lane ^ (step & 31) : lane)

#define __ballot(vote) __ballot_sync(__activemask(), vote)
#define __any(vote) __any_sync(__activemask(), vote)
#define __all(vote) __all_sync(__activemask(), vote)
