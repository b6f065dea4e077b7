// CUB's reductions and scans, for the CPU. One thread does the arithmetic for its group.
#pragma once

namespace cub {

#define MTC_FUNCTOR(name, expression) \
  struct name { template <class T> T operator()(T a, T b) const { return expression; } };
MTC_FUNCTOR(Sum, a + b)
MTC_FUNCTOR(Min, b < a ? b : a)
MTC_FUNCTOR(Max, a < b ? b : a)

enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS,
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// Each member of a block, or of a part of a warp, leaves its value where the others can read it.
template <class T, int size, bool whole_block> struct Group {
  struct TempStorage { mtc::Bytes<sizeof(T), alignof(T)> slots[size]; };
  T* values;

  Group(TempStorage& storage) : values((T*)storage.slots) {}
  Group() : Group(own_storage()) {}

 protected:
  static TempStorage& own_storage() {
    static TempStorage storage;
    return storage;
  }

  static int thread() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  static int rank() { return whole_block ? thread() : thread() % 32 % size; }

  static void sync() {
    if constexpr (whole_block) __syncthreads();
    else __syncwarp(~0u >> (32 - size) << (thread() % 32 - rank()));
  }

  // Afterwards each slot holds its own value combined with all before it.
  template <class F> void scan(T value, F combine, int count = size) {
    values[rank()] = value;
    sync();
    for (int slot = 1; rank() == 0 && slot < count && slot < size; ++slot) {
      values[slot] = combine(values[slot - 1], values[slot]);
    }
    sync();
  }

  T leave_with(T result) {
    sync();
    return result;
  }
};

template <class T, int size, bool whole_block> struct Reducer : Group<T, size, whole_block> {
  using Group<T, size, whole_block>::Group;

  template <class F> T Reduce(T value, F combine, int count = size) {
    this->scan(value, combine, count);
    return this->leave_with(this->values[max(min(count, size), 1) - 1]);
  }
  template <int items, class F> T Reduce(T (&own)[items], F combine) {
    T value = own[0];
    for (int item = 1; item < items; ++item) value = combine(value, own[item]);
    return Reduce(value, combine);
  }
  T Sum(T value, int count = size) { return Reduce(value, cub::Sum(), count); }
  template <int items> T Sum(T (&own)[items]) { return Reduce(own, cub::Sum()); }
};

template <class T, int size, bool whole_block> struct Scanner : Group<T, size, whole_block> {
  using Group<T, size, whole_block>::Group;

  template <class F> void InclusiveScan(T value, T& result, F combine, T& total) {
    this->scan(value, combine);
    total = this->values[size - 1];
    result = this->leave_with(this->values[this->rank()]);
  }
  template <class F>
  void ExclusiveScan(T value, T& result, T first, F combine, T& total) {
    this->scan(value, combine);
    total = this->values[size - 1];
    const int rank = this->rank();
    result = this->leave_with(rank ? combine(first, this->values[rank - 1]) : first);
  }
  template <class F> void InclusiveScan(T value, T& result, F combine) {
    InclusiveScan(value, result, combine, value);
  }
  template <class F> void ExclusiveScan(T value, T& result, T first, F combine) {
    ExclusiveScan(value, result, first, combine, value);
  }

  template <class... Total> void InclusiveSum(T value, T& result, Total&... total) {
    InclusiveScan(value, result, cub::Sum(), total...);
  }
  template <class... Total> void ExclusiveSum(T value, T& result, Total&... total) {
    ExclusiveScan(value, result, T{}, cub::Sum(), total...);
  }

  template <int items, class... Total>
  void ExclusiveSum(T (&own)[items], T (&results)[items], Total&... total) {
    T sum = sum_before(own, total...);
    for (int item = 0; item < items; ++item) {
      const T value = own[item];  // The two arrays may be one.
      results[item] = sum;
      sum = sum + value;
    }
  }
  template <int items, class... Total>
  void InclusiveSum(T (&own)[items], T (&results)[items], Total&... total) {
    T sum = sum_before(own, total...);
    for (int item = 0; item < items; ++item) results[item] = sum = sum + own[item];
  }

 private:
  template <int items, class... Total> T sum_before(T (&own)[items], Total&... total) {
    T sum = own[0];
    for (int item = 1; item < items; ++item) sum = sum + own[item];
    ExclusiveSum(sum, sum, total...);
    return sum;
  }
};

template <class T, int size = 32, int = 0> using WarpReduce = Reducer<T, size, false>;
template <class T, int size = 32, int = 0> using WarpScan = Scanner<T, size, false>;
template <class T, int x, BlockReduceAlgorithm = BLOCK_REDUCE_RAKING, int y = 1, int z = 1, int = 0>
using BlockReduce = Reducer<T, x * y * z, true>;
template <class T, int x, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int y = 1, int z = 1, int = 0>
using BlockScan = Scanner<T, x * y * z, true>;

}  // namespace cub
