// The tables that describe a launch, as mtc/node/kernels/table.py writes them.
#ifdef MTC_ON_GPU
#define MTC_INLINE __device__ __forceinline__
#define MTC_ADD(word, value) atomicAdd(word, value)
#define MTC_OR(word, value) atomicOr(word, value)
#else
#define MTC_INLINE inline __attribute__((always_inline))
#define MTC_ADD(word, value) (*(word) += (value))
#define MTC_OR(word, value) (*(word) |= (value))
#endif

namespace mtc_table {

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned char byte;
typedef u64 __attribute__((may_alias)) Word;

// One number for each row: a constant, an arithmetic sequence, or an array.
struct Series {
  i64 first, step, indirect;

  MTC_INLINE i64 operator[](i64 row) const {
    i64 value = first + step * row;
    return indirect ? *(const i64*)value : value;
  }
};

enum Operation { COPY, SUM, FENCE, INSPECT };

// One operation on `count` buffers. `pieces` warps share each buffer.
struct Span {
  i64 operation, count, pieces, salt;
  Series address, nbytes, target;
};

// The calls of one kernel. `order` and `first_block` go by position in the launches, and the
// rest by row.
struct Part {
  Series order, first_block, helpers, grid_x, grid_y, grid_z, quiet, flip;
  i64 first_row;  // Of the arrays below, which all parts share.
  u64 *started, *ended;
  i64* damaged;
  unsigned* finished;  // Null if no call waits for another and none is flipped.
  const Series* arguments;  // The address of each parameter's array or value.
  i64 wait_count;
  const Series* waits;  // The shared row of a producer, or -1.
  i64 chore_count;
  const Span* chores;  // Copies and sums that come after the waits and before the kernel.
  i64 extent_count;
  const Span* extents;  // Every array, for the sanitiser.
};

// A bijection, so a change to any one word always changes a sum.
MTC_INLINE u64 scramble(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
  return x ^ x >> 31;
}

MTC_INLINE u64 weigh(u64 word, i64 index, i64 salt) {
  return scramble(word + 0x9e3779b97f4a7c15ULL * (u64)(index + 1 + (salt << 48)));
}

struct alignas(16) Wide {
  u64 low, high;
};

template <class T>
MTC_INLINE void copy_as(byte* to, const byte* from, i64 nbytes, i64 lane, i64 lanes) {
  i64 whole = nbytes / (i64)sizeof(T);
  for (i64 i = lane; i < whole; i += lanes) ((T*)to)[i] = ((const T*)from)[i];
  for (i64 i = whole * sizeof(T) + lane; i < nbytes; i += lanes) to[i] = from[i];
}

// Does this lane's share of an operation on one buffer. Returns its share of a sum.
MTC_INLINE u64 apply(const Span& span, i64 row, i64 lane, i64 lanes) {
  byte* data = (byte*)span.address[row];
  i64 nbytes = span.nbytes[row];
  u64 sum = 0;
  if (span.operation == COPY) {
    byte* target = (byte*)span.target[row];
#ifdef MTC_ON_GPU
    i64 alignment = (i64)data | (i64)target;
    if (alignment % 16 == 0) copy_as<Wide>(target, data, nbytes, lane, lanes);
    else if (alignment % 4 == 0) copy_as<unsigned>(target, data, nbytes, lane, lanes);
    else copy_as<byte>(target, data, nbytes, lane, lanes);
#else
    __builtin_memcpy(target, data, nbytes);
#endif
  } else if (span.operation == SUM) {
    i64 words = nbytes / 8;
    for (i64 i = lane; i < words; i += lanes) sum += weigh(((const Word*)data)[i], i, span.salt);
    if (lane == 0 && nbytes) {
      u64 rest = 0;
      for (i64 i = 8 * words; i < nbytes; ++i) rest = rest << 8 | data[i];
      sum += weigh(rest + ((u64)nbytes << 56), words, span.salt);
    }
  } else if (span.operation == FENCE) {
    byte pattern = (byte)span.salt;
    for (i64 i = lane; i < nbytes; i += lanes) data[i] = pattern;
  } else {
    byte pattern = (byte)span.salt, changed = 0;
    for (i64 i = lane; i < nbytes; i += lanes) changed |= data[i] ^ pattern;
    if (changed) MTC_OR((u64*)span.target[row], 1ULL << (span.salt >> 8));
  }
  return sum;
}

MTC_INLINE void add_sum(const Span& span, i64 row, u64 sum) {
  if (sum) MTC_ADD((u64*)span.target[row], sum);
}

MTC_INLINE void flip_bit(i64 bit) { *(volatile byte*)(bit >> 3) = *(volatile byte*)(bit >> 3) ^ 1 << (bit & 7); }

}  // namespace mtc_table
