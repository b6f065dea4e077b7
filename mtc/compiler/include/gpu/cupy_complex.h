// CuPy's own header where it is installed, so that results equal those of cupy.RawKernel.
// It is a port of Thrust's, which NVRTC can't compile, and stands in for that too.
#pragma once

#if __has_include(<cupy/complex.cuh>)
#include <cupy/complex.cuh>
#else
#include <complex_number.h>
#endif
