// Vector types and the like, with the sizes and alignments that they have on a GPU.
#pragma once

#define MTC_VECTOR_TYPES(name, T)                                                   \
  struct name##1 { T x; };                                                          \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                \
  struct name##3 { T x, y, z; };                                                    \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };     \
  MTC_BUILTIN constexpr name##1 make_##name##1(T x) { return {x}; }                 \
  MTC_BUILTIN constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  MTC_BUILTIN constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  MTC_BUILTIN constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

MTC_VECTOR_TYPES(char, signed char)
MTC_VECTOR_TYPES(uchar, unsigned char)
MTC_VECTOR_TYPES(short, short)
MTC_VECTOR_TYPES(ushort, unsigned short)
MTC_VECTOR_TYPES(int, int)
MTC_VECTOR_TYPES(uint, unsigned)
MTC_VECTOR_TYPES(long, long)
MTC_VECTOR_TYPES(ulong, unsigned long)
MTC_VECTOR_TYPES(longlong, long long)
MTC_VECTOR_TYPES(ulonglong, unsigned long long)
MTC_VECTOR_TYPES(float, float)
MTC_VECTOR_TYPES(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

typedef enum cudaError { cudaSuccess } cudaError_t;
typedef struct CUstream_st* cudaStream_t;
struct cudaExtent { size_t width, height, depth; };
struct cudaPitchedPtr { void* ptr; size_t pitch, xsize, ysize; };
