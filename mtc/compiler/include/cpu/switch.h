// Switches between stacks. The switch is inlined and claims to destroy nearly every register, so
// the compiler saves just the values that are live at that place.
#pragma once

namespace mtc {

// Compilers may reserve the frame and base registers, so those two are saved here.
struct Context {
  void *stack, *resume, *frame, *base;
};

#define MTC_EIGHT(r, a, b, c, d, e, f, g, h) r #a, r #b, r #c, r #d, r #e, r #f, r #g, r #h

#if defined(__x86_64__)

__attribute__((always_inline)) inline void switch_context(Context* from, Context* to) {
  asm volatile(
      "leaq 1f(%%rip), %%rax\n"
      "movq %%rsp, (%0)\n movq %%rax, 8(%0)\n movq %%rbp, 16(%0)\n movq %%rbx, 24(%0)\n"
      "movq (%1), %%rsp\n movq 16(%1), %%rbp\n movq 24(%1), %%rbx\n jmpq *8(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "memory", "cc", "rax", "rcx", "rdx", MTC_EIGHT("r", 8, 9, 10, 11, 12, 13, 14, 15),
#ifdef __APX_F__
        MTC_EIGHT("r", 16, 17, 18, 19, 20, 21, 22, 23),
        MTC_EIGHT("r", 24, 25, 26, 27, 28, 29, 30, 31),
#endif
#ifdef __AVX512F__
        MTC_EIGHT("xmm", 16, 17, 18, 19, 20, 21, 22, 23),
        MTC_EIGHT("xmm", 24, 25, 26, 27, 28, 29, 30, 31), MTC_EIGHT("k", 0, 1, 2, 3, 4, 5, 6, 7),
#endif
        MTC_EIGHT("xmm", 0, 1, 2, 3, 4, 5, 6, 7), MTC_EIGHT("xmm", 8, 9, 10, 11, 12, 13, 14, 15),
        "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)");
}

// A context that calls `start`, which must not return, on the stack that ends at `top`.
inline Context new_context(char* top, void (*start)()) {
  void** return_address = (void**)top - 1;
  *return_address = nullptr;
  return {return_address, (void*)start};
}

#elif defined(__aarch64__)

__attribute__((always_inline)) inline void switch_context(Context* from, Context* to) {
  register Context* saved asm("x0") = from;
  register Context* resumed asm("x1") = to;
  asm volatile(
      "mov x2, sp\n adr x16, 1f\n stp x2, x16, [%0]\n stp x29, x19, [%0, #16]\n"
      "ldp x2, x16, [%1]\n ldp x29, x19, [%1, #16]\n mov sp, x2\n mov x30, xzr\n br x16\n"
      "1: hint #36"  // A landing pad, where branch targets are checked.
      : "+r"(saved), "+r"(resumed)
      :
      : "memory", "cc", MTC_EIGHT("x", 2, 3, 4, 5, 6, 7, 8, 9),
        MTC_EIGHT("x", 10, 11, 12, 13, 14, 15, 16, 17),
#ifndef __APPLE__
        "x18",
#endif
        MTC_EIGHT("x", 20, 21, 22, 23, 24, 25, 26, 27), "x28", "x30",
        MTC_EIGHT("v", 0, 1, 2, 3, 4, 5, 6, 7), MTC_EIGHT("v", 8, 9, 10, 11, 12, 13, 14, 15),
        MTC_EIGHT("v", 16, 17, 18, 19, 20, 21, 22, 23),
        MTC_EIGHT("v", 24, 25, 26, 27, 28, 29, 30, 31));
}

inline Context new_context(char* top, void (*start)()) { return {top, (void*)start}; }

#else
#error "mtc refuses: Kernels with barriers run only on x86-64 and arm64 processors."
#endif

}  // namespace mtc
