// What nvcc gives a source and NVRTC doesn't.
#pragma once

#define MTC_OFFSET(type, member) __INTADDR__(&((type*)0)->member)
#define MTC_INFINITY ((float)(1e300 * 1e300))
#define MTC_NAN __int_as_float(0x7fc00000)
