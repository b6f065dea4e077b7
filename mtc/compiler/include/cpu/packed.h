// Arithmetic on the two or four integers that are packed in a word, such as __vadd4.
#pragma once

namespace mtc {

template <class T, class F> inline unsigned on_each_part(unsigned x, unsigned y, F operation) {
  constexpr unsigned width = 8 * sizeof(T);
  unsigned word = 0;
  for (unsigned start = 0; start < 32; start += width) {
    word |= (operation(T(x >> start), T(y >> start)) & ((1u << width) - 1)) << start;
  }
  return word;
}

}  // namespace mtc

#define MTC_PACKED_AS(name, Part, ...)                                                  \
  MTC_BUILTIN unsigned name(unsigned x, unsigned y = 0) {                               \
    using T = Part;                                                                     \
    return mtc::on_each_part<T>(x, y, [](int a, int b) -> int { return __VA_ARGS__; }); \
  }
#define MTC_PACKED(name, sign, ...)                    \
  MTC_PACKED_AS(__v##name##2, sign short, __VA_ARGS__) \
  MTC_PACKED_AS(__v##name##4, sign char, __VA_ARGS__)
#define MTC_PACKED_BOTH(name, ...) \
  MTC_PACKED(name##s, signed, __VA_ARGS__) MTC_PACKED(name##u, unsigned, __VA_ARGS__)
#define MTC_PACKED_SAD(name)                                                   \
  MTC_BUILTIN unsigned __vsad##name##2(unsigned x, unsigned y) {               \
    unsigned parts = __vabsdiff##name##2(x, y);                                \
    return (parts >> 16) + (parts & 0xffff);                                   \
  }                                                                            \
  MTC_BUILTIN unsigned __vsad##name##4(unsigned x, unsigned y) {               \
    return __dp4a(__vabsdiff##name##4(x, y), 0x01010101u, 0u);                 \
  }

MTC_PACKED(add, signed, a + b) MTC_PACKED(sub, signed, a - b)
MTC_PACKED(abs, signed, abs(a)) MTC_PACKED(neg, signed, -a)
MTC_PACKED(addss, signed, mtc::saturated<T>(a + b))
MTC_PACKED(addus, unsigned, mtc::saturated<T>(a + b))
MTC_PACKED(subss, signed, mtc::saturated<T>(a - b))
MTC_PACKED(subus, unsigned, mtc::saturated<T>(a - b))
MTC_PACKED(avgu, unsigned, (a + b + 1) / 2) MTC_PACKED(haddu, unsigned, (a + b) / 2)
MTC_PACKED_BOTH(min, min(a, b)) MTC_PACKED_BOTH(max, max(a, b))
MTC_PACKED_BOTH(absdiff, abs(a - b))
MTC_PACKED(cmpeq, signed, -(a == b)) MTC_PACKED(cmpne, signed, -(a != b))
MTC_PACKED_BOTH(cmplt, -(a < b)) MTC_PACKED_BOTH(cmple, -(a <= b))
MTC_PACKED_BOTH(cmpgt, -(a > b)) MTC_PACKED_BOTH(cmpge, -(a >= b))
MTC_PACKED_SAD(s) MTC_PACKED_SAD(u)
