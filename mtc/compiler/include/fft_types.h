// cuFFT's names for numbers. The rest of <cufft.h> is for the host.
#pragma once

typedef cuFloatComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;
typedef float cufftReal;
typedef double cufftDoubleReal;
