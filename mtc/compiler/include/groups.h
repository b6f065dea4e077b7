// <cooperative_groups.h> up to the block, for the CPU and AMD.
#pragma once

#ifdef MTC_CPU
#define MTC_PLACE , mtc::Place place = {}
#define MTC_ONLY_PLACE mtc::Place place = {}
#define MTC_SYNC_BLOCK __syncthreads(place)
#define MTC_PASS_PLACE place
#else
#define MTC_PLACE
#define MTC_ONLY_PLACE
#define MTC_SYNC_BLOCK __syncthreads()
#define MTC_PASS_PLACE
#define cooperative_groups mtc_groups  // hiprtc has a smaller set built in.
#endif

namespace cooperative_groups {

namespace details {
__device__ inline unsigned volume(dim3 size) { return size.x * size.y * size.z; }
__device__ inline unsigned flat(dim3 at, dim3 size) {
  return at.x + size.x * (at.y + size.y * at.z);
}
// AMD's built-in variables are not structs, so they are copied member by member.
#define MTC_DIM3(variable) dim3(variable.x, variable.y, variable.z)
__device__ inline unsigned rank() { return flat(MTC_DIM3(threadIdx), MTC_DIM3(blockDim)); }
__device__ inline unsigned lane() { return rank() % warpSize; }
}  // namespace details

// The whole block if it has no lanes; else those lanes of the thread's warp.
struct thread_group {
  unsigned lanes = 0;
  unsigned group_rank = 0, group_count = 1;

  __device__ unsigned size() const {
    return lanes ? __popc(lanes) : details::volume(MTC_DIM3(blockDim));
  }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const {
    return lanes ? __popc(lanes & ((1u << details::lane()) - 1)) : details::rank();
  }
  __device__ void sync(MTC_ONLY_PLACE) const {
    if (lanes) __syncwarp(lanes);
    else MTC_SYNC_BLOCK;
  }
};

struct thread_block : thread_group {
  static __device__ dim3 group_index() { return MTC_DIM3(blockIdx); }
  static __device__ dim3 thread_index() { return MTC_DIM3(threadIdx); }
  static __device__ dim3 dim_threads() { return MTC_DIM3(blockDim); }
  static __device__ dim3 group_dim() { return dim_threads(); }
};
__device__ inline thread_block this_thread_block() { return {}; }

// It answers questions about the grid's shape. A kernel that synchronises it is refused.
struct grid_group {
  static __device__ dim3 dim_blocks() { return MTC_DIM3(gridDim); }
  static __device__ dim3 group_dim() { return dim_blocks(); }
  static __device__ dim3 block_index() { return MTC_DIM3(blockIdx); }
  static __device__ size_t num_blocks() { return details::volume(dim_blocks()); }
  static __device__ size_t block_rank() { return details::flat(block_index(), dim_blocks()); }
  static __device__ size_t size() { return num_blocks() * thread_block().size(); }
  static __device__ size_t num_threads() { return size(); }
  static __device__ size_t thread_rank() {
    return block_rank() * thread_block().size() + details::rank();
  }
};
__device__ inline grid_group this_grid() { return {}; }

struct coalesced_group : thread_group {
  __device__ unsigned meta_group_rank() const { return group_rank; }
  __device__ unsigned meta_group_size() const { return group_count; }

  template <class T> __device__ T shfl(T value, unsigned rank) const {
    unsigned from = lanes;
    for (rank %= size(); rank; --rank) from &= from - 1;
    unsigned words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, (const void*)&value, sizeof(T));
    for (unsigned& word : words) word = __shfl_sync(lanes, word, __builtin_ctz(from));
    __builtin_memcpy((void*)&value, words, sizeof(T));
    return value;
  }
  template <class T> __device__ T shfl_up(T value, unsigned step) const {
    return shfl(value, thread_rank() - (step <= thread_rank() ? step : 0));
  }
  template <class T> __device__ T shfl_down(T value, unsigned step) const {
    return shfl(value, thread_rank() + (thread_rank() + step < size() ? step : 0));
  }
  template <class T> __device__ T shfl_xor(T value, unsigned bits) const {
    return shfl(value, thread_rank() ^ bits);
  }

  __device__ unsigned agreeing(int vote) const { return __ballot_sync(lanes, vote) & lanes; }
  __device__ int any(int vote) const { return agreeing(vote) != 0; }
  __device__ int all(int vote) const { return !any(!vote); }
  __device__ unsigned ballot(int vote) const { return by_rank(agreeing(vote)); }
  template <class T> __device__ unsigned match_any(T value) const {
    return by_rank(__match_any_sync(lanes, value));
  }

 private:
  __device__ unsigned by_rank(unsigned chosen) const {
    unsigned ranks = 0, bit = 1;
    for (unsigned rest = lanes; rest; rest &= rest - 1, bit <<= 1) {
      if (chosen & rest & -rest) ranks |= bit;
    }
    return ranks;
  }
};

__device__ inline coalesced_group coalesced_threads(MTC_ONLY_PLACE) {
  return {{__activemask(MTC_PASS_PLACE)}};
}

__device__ inline coalesced_group tiled_partition(const thread_group& parent, unsigned width) {
  unsigned tile = parent.thread_rank() / width;
  unsigned rest = parent.lanes ? parent.lanes : ~0u, lanes = 0;
  unsigned first = parent.lanes ? tile * width : details::lane() / width * width;
  for (unsigned rank = 0; rest && rank < first + width; ++rank, rest &= rest - 1) {
    if (rank >= first) lanes |= rest & -rest;
  }
  return {{lanes, tile, (parent.size() + width - 1) / width}};
}

template <unsigned width, class Parent = void> struct thread_block_tile : coalesced_group {
  static_assert(width <= 32, "here a tile has at most 32 threads");
  __device__ thread_block_tile(const coalesced_group& group) : coalesced_group(group) {}
  static __device__ constexpr unsigned size() { return width; }
  static __device__ constexpr unsigned num_threads() { return width; }
};

template <unsigned width, class Parent>
__device__ thread_block_tile<width, Parent> tiled_partition(const Parent& parent) {
  return tiled_partition(parent, width);
}
__device__ inline thread_block_tile<1> this_thread() { return tiled_partition(thread_block(), 1); }

__device__ inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  unsigned chosen = parent.agreeing(side);
  return {{side ? chosen : parent.lanes & ~chosen, side, 2}};
}
template <class T>
__device__ coalesced_group labeled_partition(const coalesced_group& parent, T label) {
  return {{__match_any_sync(parent.lanes, label)}};
}

template <class Group> __device__ void sync(const Group& group MTC_PLACE) {
  group.sync(MTC_PASS_PLACE);
}
template <class Group> __device__ auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group> __device__ auto group_size(const Group& group) { return group.size(); }

#define MTC_OPERATION(name, expression) \
  template <class T> struct name { __device__ T operator()(T a, T b) const { return expression; } };
MTC_OPERATION(plus, a + b)
MTC_OPERATION(less, b < a ? b : a)
MTC_OPERATION(greater, a < b ? b : a)
MTC_OPERATION(bit_and, a & b)
MTC_OPERATION(bit_or, a | b)
MTC_OPERATION(bit_xor, a ^ b)

template <class T, class F = plus<T>>
__device__ T inclusive_scan(const coalesced_group& group, T value, F combine = {}) {
  for (unsigned step = 1; step < group.size(); step *= 2) {
    T earlier = group.shfl_up(value, step);
    if (step <= group.thread_rank()) value = combine(earlier, value);
  }
  return value;
}
template <class T, class F = plus<T>>
__device__ T exclusive_scan(const coalesced_group& group, T value, F combine = {}) {
  T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : T{};
}
template <class T, class F> __device__ T reduce(const coalesced_group& group, T value, F combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

}  // namespace cooperative_groups
