// What <cub/cub.cuh> gives device code besides the primitives, which are included one by one.
#pragma once

#include <cub/thread/thread_load.cuh>
#include <cub/thread/thread_operators.cuh>
#include <cub/thread/thread_store.cuh>
#include <cub/util_ptx.cuh>
#include <cub/util_type.cuh>

// CUB 3 dropped the functors that most existing kernels use.
#if CUB_MAJOR_VERSION >= 3
#include <cuda/functional>
CUB_NAMESPACE_BEGIN
using Sum = ::cuda::std::plus<>;
using Max = ::cuda::maximum<>;
using Min = ::cuda::minimum<>;
using Equality = ::cuda::std::equal_to<>;
using Inequality = ::cuda::std::not_equal_to<>;
CUB_NAMESPACE_END
#endif
