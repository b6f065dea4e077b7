// What a source sees as predefined, whichever compiler builds it afterwards.
#define __cplusplus 201703L
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
#define CUDA_VERSION 12080
#define CUDART_VERSION 12080
#define __GNUC__ 12
#define __linux__ 1
#define __LP64__ 1
#define __SIZEOF_POINTER__ 8
