// Barriers, shuffles and votes.
#pragma once

#define MTC_HERE mtc::Place place = {}

MTC_BUILTIN void __syncthreads(MTC_HERE) { mtc::barrier(false, place); }
MTC_BUILTIN int __syncthreads_count(int vote, MTC_HERE) {
  mtc::barrier(vote, place);
  return mtc::team.last_votes;
}
MTC_BUILTIN int __syncthreads_or(int vote, MTC_HERE) {
  return __syncthreads_count(vote, place) > 0;
}
MTC_BUILTIN int __syncthreads_and(int vote, MTC_HERE) { return !__syncthreads_or(!vote, place); }

namespace mtc {

// A lane that takes no part reads as zero.
inline void copy_from_sources(Thread* lanes, unsigned members) {
  MTC_FOR_LANES(lane, members) {
    int source = lanes[lane].source;
    lanes[lane].result = members >> source & 1 ? lanes[source].value : 0;
  }
}

inline void count_votes(Thread* lanes, unsigned members) {
  unsigned votes = 0;
  MTC_FOR_LANES(lane, members) votes |= unsigned(lanes[lane].value != 0) << lane;
  MTC_FOR_LANES(lane, members) lanes[lane].result = votes;
}

inline void find_equals(Thread* lanes, unsigned members) {
  MTC_FOR_LANES(lane, members) {
    unsigned equals = 0;
    MTC_FOR_LANES(other, members) {
      equals |= unsigned(lanes[other].value == lanes[lane].value) << other;
    }
    lanes[lane].result = equals;
  }
}

template <class T> unsigned long long to_word(T value) {
  static_assert(sizeof(T) <= 8, "warp operations take values of up to 8 bytes");
  unsigned long long word = 0;
  __builtin_memcpy(&word, (const void*)&value, sizeof(T));
  return word;
}

template <class T> T shuffle(unsigned mask, T value, int source, Place place) {
  unsigned long long word = exchange(mask, to_word(value), source, copy_from_sources, place);
  __builtin_memcpy((void*)&value, &word, sizeof(T));
  return value;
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

MTC_BUILTIN unsigned __ballot_sync(unsigned mask, int vote, MTC_HERE) {
  return mtc::exchange(mask, vote, 0, mtc::count_votes, place);
}
MTC_BUILTIN void __syncwarp(unsigned mask = ~0u, MTC_HERE) { __ballot_sync(mask, 0, place); }
MTC_BUILTIN int __any_sync(unsigned mask, int vote, MTC_HERE) {
  return __ballot_sync(mask, vote, place) != 0;
}
MTC_BUILTIN int __all_sync(unsigned mask, int vote, MTC_HERE) {
  return !__any_sync(mask, !vote, place);
}

template <class T> unsigned __match_any_sync(unsigned mask, T value, MTC_HERE) {
  return mtc::exchange(mask, mtc::to_word(value), 0, mtc::find_equals, place);
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* all_equal, MTC_HERE) {
  unsigned members = __ballot_sync(mask, 1, place);
  *all_equal = __match_any_sync(mask, value, place) == members;
  return *all_equal ? mask : 0;
}

#define MTC_SHUFFLE(name, source)                                                                \
  template <class T> T name##_sync(unsigned mask, T value, int step, int width = 32, MTC_HERE) { \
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

#define MTC_WARP_REDUCTION(name, combined)                                           \
  template <class T> auto __reduce_##name##_sync(unsigned mask, T value, MTC_HERE) { \
    using Word = decltype(+value);                                                   \
    auto combine = [](mtc::Thread* lanes, unsigned members) {                        \
      Word a = lanes[__builtin_ctz(members)].value;                                  \
      MTC_FOR_LANES(lane, members & (members - 1)) {                                 \
        Word b = lanes[lane].value;                                                  \
        a = combined;                                                                \
      }                                                                              \
      MTC_FOR_LANES(lane, members) lanes[lane].result = a;                           \
    };                                                                               \
    return (Word)mtc::exchange(mask, value, 0, combine, place);                      \
  }
MTC_WARP_REDUCTION(add, (unsigned)a + b)
MTC_WARP_REDUCTION(min, min(a, b))
MTC_WARP_REDUCTION(max, max(a, b))
MTC_WARP_REDUCTION(and, a & b)
MTC_WARP_REDUCTION(or, a | b)
MTC_WARP_REDUCTION(xor, a ^ b)
