// What nvcc gives a source and NVRTC doesn't.
#pragma once

#define MTC_OFFSET(type, member) __INTADDR__(&((type*)0)->member)
#define MTC_INFINITY ((float)(1e300 * 1e300))
#define MTC_NAN __int_as_float(0x7fc00000)

// Warp operations without a mask, which the toolkit has withdrawn.
#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
#define __ballot(predicate) __ballot_sync(__activemask(), predicate)
#define __any(predicate) __any_sync(__activemask(), predicate)
#define __all(predicate) __all_sync(__activemask(), predicate)
