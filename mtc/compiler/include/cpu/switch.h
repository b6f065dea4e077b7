// Switches between stacks, saving only the registers that a call must preserve.
#pragma once

namespace mtc {

// Saves this context in *from and resumes `to`.
void switch_context(void** from, void* to) asm("mtc_switch_context");

#if defined(__x86_64__)
constexpr int saved_words = 8, return_address_word = 6;
#define MTC_SWITCH_INSTRUCTIONS                                                   \
  "pushq %rbp\n pushq %rbx\n pushq %r12\n pushq %r13\n pushq %r14\n pushq %r15\n" \
  "movq %rsp, (%rdi)\n movq %rsi, %rsp\n"                                         \
  "popq %r15\n popq %r14\n popq %r13\n popq %r12\n popq %rbx\n popq %rbp\n"       \
  "ret\n"
#elif defined(__aarch64__)
constexpr int saved_words = 20, return_address_word = 11;
#define MTC_EACH_PAIR(op)                                                             \
  op " x19, x20, [sp, #0]\n" op " x21, x22, [sp, #16]\n" op " x23, x24, [sp, #32]\n"  \
  op " x25, x26, [sp, #48]\n" op " x27, x28, [sp, #64]\n" op " x29, x30, [sp, #80]\n" \
  op " d8, d9, [sp, #96]\n" op " d10, d11, [sp, #112]\n" op " d12, d13, [sp, #128]\n" \
  op " d14, d15, [sp, #144]\n"
#define MTC_SWITCH_INSTRUCTIONS                                           \
  "sub sp, sp, #160\n" MTC_EACH_PAIR("stp") "mov x2, sp\n str x2, [x0]\n" \
  "mov sp, x1\n" MTC_EACH_PAIR("ldp") "add sp, sp, #160\n ret\n"
#else
#error "mtc refuses: Kernels with barriers run only on x86-64 and arm64 processors."
#endif

asm(".text\n .p2align 4\n mtc_switch_context:\n" MTC_SWITCH_INSTRUCTIONS);

// A context that calls `start`, which must not return, on the stack that ends at `top`.
inline void* new_context(char* top, void (*start)()) {
  void** words = (void**)top - saved_words;
  for (int word = 0; word < saved_words; ++word) words[word] = nullptr;
  words[return_address_word] = (void*)start;
  return words;
}

}  // namespace mtc
