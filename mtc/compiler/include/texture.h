// Textures, computed in software by the rules of the CUDA programming guide. A texture is an
// ordinary input array, as textures.py lays it out, so it is fused and verified like any other.
#pragma once

#define MTC_HAS_TEXTURES 1

namespace mtc::textures {

enum Address { WRAP, CLAMP, MIRROR, BORDER };
enum Element { FLOAT32, INT8, UINT8, INT16, UINT16, INT32, UINT32 };

// The texels follow it.
struct alignas(16) Texture {
  int size[3];  // x first.
  unsigned char address[3], axes, channels, element, linear, normalized;
  unsigned char unused[12];
};

template <class T, class = void> struct Texel { using Channel = T; };
template <class T> struct Texel<T, decltype((void)T::x)> { using Channel = decltype(T::x); };
template <class T> using Channel = typename Texel<T>::Channel;
template <class T> constexpr int channels = sizeof(T) / sizeof(Channel<T>);

// Narrow integers that are read as floats are scaled to [0, 1] or [-1, 1].
template <class C, class Stored>
__device__ C converted(const Texture* texture, size_t at, int top) {
  Stored value = ((const Stored*)(texture + 1))[at];
  if constexpr (is_real<C>) return value < -top ? -1.f : float(value) / top;
  else return value;
}

template <class C> __device__ C channel_at(const Texture* texture, size_t at) {
  const int element = texture->element;
  if constexpr (is_real<C>) {
    if (element == FLOAT32) return ((const float*)(texture + 1))[at];
    assert(element < INT32 && "a texture of 32-bit integers can't be read as floats");
  } else {
    assert(element != FLOAT32 && "a texture of floats can't be read as integers");
    if (element >= INT32) return ((const int*)(texture + 1))[at];
  }
  if (element == INT8) return converted<C, signed char>(texture, at, 127);
  if (element == UINT8) return converted<C, unsigned char>(texture, at, 255);
  if (element == INT16) return converted<C, short>(texture, at, 32767);
  return converted<C, unsigned short>(texture, at, 65535);
}

// A negative index stands for the border, which is zero.
template <class T> __device__ T texel_at(const Texture* texture, long long index) {
  assert(texture->channels == channels<T> && "the texture has another number of channels");
  T texel = {};
  for (int channel = 0; channel < channels<T> && index >= 0; ++channel) {
    ((Channel<T>*)&texel)[channel] = channel_at<Channel<T>>(texture, index * channels<T> + channel);
  }
  return texel;
}

// Where a coordinate falls, in texels: at most a few outside the texture, or its mirror image.
__device__ inline float position(const Texture* texture, int axis, float x) {
  const int size = texture->size[axis], address = texture->address[axis];
  if (address == WRAP) x -= floorf(x);
  if (address == MIRROR) x -= 2 * floorf(x / 2);
  if (texture->normalized) x *= size;
  return x == x ? fminf(fmaxf(x, -2.f), 2.f * size + 2) : 0;
}

__device__ inline int addressed(const Texture* texture, int axis, int index) {
  const int size = texture->size[axis], address = texture->address[axis];
  if (index >= 0 && index < size) return index;
  if (address == BORDER) return -1;
  if (address == CLAMP) return index < 0 ? 0 : size - 1;
  if (address == WRAP) return (index + size) % size;
  index = (index + 2 * size) % (2 * size);
  return index < size ? index : 2 * size - 1 - index;
}

// The texel at `lowest`, or one further along each axis whose bit is set in `corner`.
template <class T, int axes>
__device__ T corner_of(const Texture* texture, const int* lowest, int corner, long long index) {
  for (int axis = axes - 1; axis >= 0 && index >= 0; --axis) {
    const int along = addressed(texture, axis, lowest[axis] + (corner >> axis & 1));
    index = along < 0 ? -1 : index * texture->size[axis] + along;
  }
  return texel_at<T>(texture, index);
}

template <class T, int axes, bool layered = false>
__device__ T sample(const Texture* texture, const float (&coordinates)[axes], int layer = 0) {
  assert(texture->axes == axes + layered && "the texture has another number of axes");
  if constexpr (layered) layer = max(0, min(layer, texture->size[axes] - 1));
  int lowest[axes];
  float weights[axes];
  for (int axis = 0; axis < axes; ++axis) {
    const float x = position(texture, axis, coordinates[axis]) - (texture->linear ? 0.5f : 0);
    lowest[axis] = floorf(x);
    weights[axis] = rintf((x - lowest[axis]) * 256) / 256;  // As coarse as the hardware's.
  }
  if (!texture->linear) return corner_of<T, axes>(texture, lowest, 0, layer);
  assert(is_real<Channel<T>> && "only floats can be filtered");
  T blend = {};
  for (int corner = 0; corner < 1 << axes; ++corner) {
    float weight = 1;
    for (int axis = 0; axis < axes; ++axis) {
      weight *= corner >> axis & 1 ? weights[axis] : 1 - weights[axis];
    }
    if (weight == 0) continue;
    const T texel = corner_of<T, axes>(texture, lowest, corner, layer);
    for (int channel = 0; channel < channels<T>; ++channel) {
      ((Channel<T>*)&blend)[channel] += weight * ((const Channel<T>*)&texel)[channel];
    }
  }
  return blend;
}

template <class T> __device__ T fetch(const Texture* texture, long long index) {
  const long long count = (long long)texture->size[0] * texture->size[1] * texture->size[2];
  return texel_at<T>(texture, index < count ? index : -1);
}

template <class T>
using Floats = typename Nth<channels<T> - 1, float, float2, float3, float4>::type;

}  // namespace mtc::textures

// Macros, because the GPUs' compilers have their own meanings for these names.
#define cudaTextureObject_t mtc_texture_object
#define CUtexObject mtc_texture_object
#define cudaReadModeElementType 0
#define cudaReadModeNormalizedFloat 1
#define tex1Dfetch mtc_tex1Dfetch
#define tex1D mtc_tex1D
#define tex2D mtc_tex2D
#define tex3D mtc_tex3D
#define tex1DLayered mtc_tex1DLayered
#define tex2DLayered mtc_tex2DLayered
#ifndef cudaTextureType1D
#define cudaTextureType1D 0x01
#define cudaTextureType2D 0x02
#define cudaTextureType3D 0x03
#define cudaTextureType1DLayered 0xF1
#define cudaTextureType2DLayered 0xF2
#endif

typedef const mtc::textures::Texture* cudaTextureObject_t;

// A texture reference. It is kept in shared memory, and filled from a parameter at the start.
template <class T, int type = 1, int scaled = 0> struct mtc_texture {
  using Read = mtc::Either<scaled != 0, mtc::textures::Floats<T>, T>;
  cudaTextureObject_t object;
};

template <class T> __device__ T tex1Dfetch(cudaTextureObject_t object, int index) {
  return mtc::textures::fetch<T>(object, index);
}
template <class T> __device__ T tex1D(cudaTextureObject_t object, float x) {
  return mtc::textures::sample<T, 1>(object, {x});
}
template <class T> __device__ T tex2D(cudaTextureObject_t object, float x, float y) {
  return mtc::textures::sample<T, 2>(object, {x, y});
}
template <class T> __device__ T tex3D(cudaTextureObject_t object, float x, float y, float z) {
  return mtc::textures::sample<T, 3>(object, {x, y, z});
}
template <class T> __device__ T tex1DLayered(cudaTextureObject_t object, float x, int layer) {
  return mtc::textures::sample<T, 1, true>(object, {x}, layer);
}
template <class T>
__device__ T tex2DLayered(cudaTextureObject_t object, float x, float y, int layer) {
  return mtc::textures::sample<T, 2, true>(object, {x, y}, layer);
}

#define MTC_REFERENCE_READER(name)                                                     \
  template <class T, int type, int scaled, class... At>                                \
  __device__ auto name(const mtc_texture<T, type, scaled>& reference, At... at) {      \
    return name<typename mtc_texture<T, type, scaled>::Read>(reference.object, at...); \
  }
MTC_REFERENCE_READER(tex1Dfetch) MTC_REFERENCE_READER(tex1D) MTC_REFERENCE_READER(tex2D)
MTC_REFERENCE_READER(tex3D) MTC_REFERENCE_READER(tex1DLayered) MTC_REFERENCE_READER(tex2DLayered)
