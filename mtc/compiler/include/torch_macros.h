// What a source sees as defined once it has included one of PyTorch's headers.
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks)
#define CUDA_KERNEL_ASSERT(...) assert(__VA_ARGS__)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)
#define CUDA_KERNEL_LOOP_TYPE(i, n, type)                                \
  long long mtc_##i = (long long)blockIdx.x * blockDim.x + threadIdx.x; \
  for (type i = mtc_##i; mtc_##i < (n); i = mtc_##i += (long long)blockDim.x * gridDim.x)
