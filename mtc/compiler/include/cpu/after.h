// Follows a kernel on the CPU.
#pragma once
#pragma pack()

#undef printf
#undef __CUDA_ARCH__

#ifdef MTC_CONSTANTS
extern "C" {
void* mtc_constants[] = {MTC_CONSTANTS};
}
#endif

#define MTC_KEPT
#define MTC_KERNEL extern "C"
