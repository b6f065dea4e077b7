// What a compiled Python function needs around it, on any device.
#ifdef MTC_ON_GPU
#define MTC_EXPORT extern "C" __device__
#else
#define MTC_EXPORT extern "C"
#endif

// Numba's names for some of the C library.
#define MTC_SPECIAL_FUNCTIONS(T, f, bits)                                                    \
  MTC_EXPORT T mtc_gamma##f(T x) { return tgamma##f(x); }                                    \
  MTC_EXPORT T mtc_nextafter##f(T x, T y) { return nextafter##f(x, y); }                     \
  MTC_EXPORT T mtc_ldexp##f(T x, int power) { return ldexp##f(x, power); }                   \
  MTC_EXPORT T mtc_llvm_ldexp_##bits(T x, int power) { return ldexp##f(x, power); }          \
  MTC_EXPORT T mtc_llvm_powi_##bits(T x, int power) { return pow##f(x, (T)power); }          \
  MTC_EXPORT T mtc_frexp##f(T x, int* power) {                                               \
    *power = 0;                                                                              \
    return x - x == 0 ? frexp##f(x, power) : x;                                              \
  }                                                                                          \
  MTC_EXPORT void mtc_cpow##f(const T* z, const T* w, T* result) {                           \
    double size = hypot((double)z[0], (double)z[1]), angle = atan2((double)z[1], (double)z[0]); \
    double length = pow(size, (double)w[0]), phase = angle * w[0];                           \
    if (w[1] != 0) length /= exp(angle * w[1]), phase += w[1] * log(size);                   \
    result[0] = length * cos(phase), result[1] = length * sin(phase);                        \
  }
MTC_SPECIAL_FUNCTIONS(double, , 64)
MTC_SPECIAL_FUNCTIONS(float, f, 32)

namespace mtc_table {

constexpr i64 UNSEEDED = 1;
constexpr int TWISTER_WORDS = 624;

// The Mersenne Twister behind `np.random.normal()` and `random.random()`, as Numba lays it out.
struct Twister {
  int index;
  unsigned words[TWISTER_WORDS];
  int has_gauss;
  double gauss;
  bool seeded, misused;
};

// Heads a local array. Numba knows where `references` and `data` are; with none, it is free.
struct alignas(32) Block {
  i64 references, length;  // `length` is in Blocks, with this one.
  Block* items;            // Of a list, which may move as it grows.
  void* data;
};

MTC_INLINE bool is_free(Block* block) {
  if (!block->references && block->items) block->items->references = 0, block->items = nullptr;
  return !block->references;
}

constexpr i64 ARENA_BLOCKS = MTC_ARENA_BYTES / sizeof(Block);

MTC_INLINE Block* first_fit(Block* arena, i64 needed) {
  for (Block *block = arena, *end = arena + ARENA_BLOCKS; block < end; block += block->length) {
    if (!is_free(block)) continue;
    while (block->length < needed && block + block->length < end && is_free(block + block->length))
      block->length += block[block->length].length;
    if (block->length < needed) continue;
    if (block->length > needed) block[needed] = {0, block->length - needed};
    *block = {1, needed, nullptr, block + 1};
    return block;
  }
  return nullptr;
}

// Each call has its own, so that nothing depends on the calls before it.
struct Locals {
  Twister* twisters;
  Block* arena;
};

#ifdef MTC_ON_GPU
__shared__ Locals locals_by_thread[MTC_THREADS];
#define MTC_LOCALS mtc_table::locals_by_thread[threadIdx.x]
#else
static Locals locals;
#define MTC_LOCALS mtc_table::locals
#endif

// `body` returns 0, or the code of the exception that it raised.
template <bool draws, bool allocates, class Body>
MTC_INLINE void call(const Part& part, i64 row, Body body, i64* arguments, int count) {
  for (int index = 0; index < count; ++index) arguments[index] = part.arguments[index][row];
  Twister twisters[2];
  Block arena[allocates ? ARENA_BLOCKS : 1];
  if (draws) {
    for (Twister& each : twisters) each.index = TWISTER_WORDS, each.has_gauss = each.seeded = each.misused = 0;
    MTC_LOCALS.twisters = twisters;
  }
  if (allocates) {
    *arena = {0, ARENA_BLOCKS};
    MTC_LOCALS.arena = arena;
  }
  i64 code = body(arguments);
  if (draws && (twisters[0].misused || twisters[1].misused)) code = UNSEEDED;
  if (code) part.damaged[part.first_row + row] = -1 - code;
}

}  // namespace mtc_table

// Numba raises MemoryError if it gets nothing.
MTC_EXPORT mtc_table::Block* mtc_allocate(unsigned long long nbytes) {
  using namespace mtc_table;
  if (nbytes > MTC_ARENA_BYTES) return nullptr;
  i64 needed = 1 + (nbytes + sizeof(Block) - 1) / sizeof(Block);
  Block* block = first_fit(MTC_LOCALS.arena, needed);
  // The first walk may have freed the items of a list after it had passed them.
  return block ? block : first_fit(MTC_LOCALS.arena, needed);
}

MTC_EXPORT void* mtc_allocate_aligned(unsigned long long nbytes, unsigned) { return mtc_allocate(nbytes); }

MTC_EXPORT void* mtc_allocate_bytes(unsigned long long nbytes) {
  mtc_table::Block* block = mtc_allocate(nbytes);
  return block ? block->data : nullptr;
}

MTC_EXPORT void mtc_free_bytes(mtc_table::Block* data) {
  if (data) data[-1].references = 0;
}

MTC_EXPORT void* mtc_resize_list(mtc_table::Block* list, unsigned long long nbytes) {
  mtc_table::Block *old = list->items, *items = mtc_allocate(nbytes);
  if (!items) return nullptr;
  for (long long at = 1; old && at < old->length && at < items->length; ++at)
    memcpy(items + at, old + at, sizeof *old);
  if (old) old->references = 0;
  list->items = items;
  return list->data = items->data;
}

MTC_EXPORT void* mtc_allocate_list(unsigned long long nbytes, void* destructor) {
  mtc_table::Block* list = mtc_allocate(0);
  return list && mtc_resize_list(list, nbytes) ? list : nullptr;
}

// Finds strides that give an array another shape, or returns 0 if that would take a copy.
MTC_EXPORT int mtc_attempt_nocopy_reshape(long long rank, const long long* shape, const long long* strides,
                                          long long new_rank, const long long* new_shape,
                                          long long* new_strides, long long itemsize, int fortran) {
  bool empty = false;
  for (long long axis = 0; axis < new_rank; ++axis) empty |= !new_shape[axis];
  long long taken = 0, run = 1, stride = itemsize;  // `run` elements lie `stride` apart, unassigned.
  for (long long turn = 0; turn < new_rank; ++turn) {
    long long axis = fortran ? turn : new_rank - 1 - turn, length = empty ? 1 : new_shape[axis];
    for (; run % length; ++taken) {
      long long old = fortran ? taken : rank - 1 - taken;
      if (taken == rank || (run > 1 && shape[old] > 1 && strides[old] != stride * run)) return 0;
      if (run == 1) stride = strides[old];
      run *= shape[old];
    }
    new_strides[axis] = stride;
    stride *= length, run /= length;
  }
  return 1;
}

MTC_EXPORT mtc_table::Twister* mtc_get_np_random_state() { return MTC_LOCALS.twisters; }
MTC_EXPORT mtc_table::Twister* mtc_get_py_random_state() { return MTC_LOCALS.twisters + 1; }

MTC_EXPORT void mtc_rnd_init(mtc_table::Twister* twister, unsigned seed) {
  for (int index = 0; index < mtc_table::TWISTER_WORDS; ++index) {
    twister->words[index] = seed;
    seed = 1812433253u * (seed ^ seed >> 30) + index + 1;
  }
  twister->index = mtc_table::TWISTER_WORDS;
  twister->has_gauss = 0;
  twister->seeded = true;
}

MTC_EXPORT void mtc_rnd_shuffle(mtc_table::Twister* twister) {
  constexpr int count = mtc_table::TWISTER_WORDS, middle = 397;
  if (!twister->seeded) {  // The call will fail, but first it must come to an end.
    twister->misused = true;
    mtc_rnd_init(twister, 0);
  }
  unsigned* words = twister->words;
  auto twist = [words](int index, int next, int far) {
    unsigned joined = (words[index] & 0x80000000u) | (words[next] & 0x7fffffffu);
    words[index] = words[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfu);
  };
  for (int index = 0; index < count - middle; ++index) twist(index, index + 1, index + middle);
  for (int index = count - middle; index < count - 1; ++index) twist(index, index + 1, index + middle - count);
  twist(count - 1, 0, middle - 1);
}
