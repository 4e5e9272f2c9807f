// Mathematical functions on vectors of float and double, with libm's special cases.
//
// The cheap and exact ones are inline here. The others are compiled once for each level, in
// math_*.cpp, so that the kernels which call them build quickly.
#pragma once

#include "kernels/vector/simd.h"

namespace backlit::BACKLIT_LEVEL {

template <RealVec V>
using MaskOf = Mask<Element<V>>;

template <RealVec V>
BACKLIT_INLINE MaskOf<V> sign_bit(V x) {
  return (MaskOf<V>)x & (MaskOf<V>)-V{};
}

template <RealVec V>
BACKLIT_INLINE V abs(V x) {
  return (V)((MaskOf<V>)x & ~(MaskOf<V>)-V{});
}

template <RealVec V>
BACKLIT_INLINE V copysign(V magnitude, V sign) {
  return (V)((MaskOf<V>)abs(magnitude) | sign_bit(sign));
}

// A NaN on either side is the result: a lane of all ones is a NaN.
template <RealVec V>
BACKLIT_INLINE V maximum(V a, V b) {
  return (V)((MaskOf<V>)(a > b ? a : b) | (a != a));
}

template <RealVec V>
BACKLIT_INLINE V minimum(V a, V b) {
  return (V)((MaskOf<V>)(a < b ? a : b) | (a != a));
}

template <RealVec V>
BACKLIT_INLINE V sqrt(V x) {
#if defined(BACKLIT_X86)
  if constexpr (sizeof(Element<V>) == 4) return BACKLIT_X86(sqrt_ps)(x);
  if constexpr (sizeof(Element<V>) == 8) return BACKLIT_X86(sqrt_pd)(x);
#else
  for (int i = 0; i < lanes<Element<V>>; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
#endif
}

// Numbered as x86's rounding instructions number them.
enum class Toward { nearest_even, down, up, zero };

template <Toward toward, RealVec V>
BACKLIT_INLINE V to_whole(V x) {
  using T = Element<V>;
#if defined(__AVX512F__)
  constexpr int mode = static_cast<int>(toward) | _MM_FROUND_NO_EXC;
  if constexpr (sizeof(T) == 4) return _mm512_maskz_roundscale_ps(0xffff, x, mode);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_roundscale_pd(0xff, x, mode);
#elif defined(__AVX2__)
  constexpr int mode = static_cast<int>(toward) | _MM_FROUND_NO_EXC;
  if constexpr (sizeof(T) == 4) return _mm256_round_ps(x, mode);
  if constexpr (sizeof(T) == 8) return _mm256_round_pd(x, mode);
#else
  // From this size on a number has no fraction, so adding it rounds the fraction away.
  constexpr T whole = sizeof(T) == 4 ? 0x1p23 : 0x1p52;
  const V size = abs(x);
  V rounded = (size + whole) - whole;
  if (toward == Toward::zero) rounded = rounded > size ? rounded - 1 : rounded;
  rounded = copysign(rounded, x);
  if (toward == Toward::down) rounded = rounded > x ? rounded - 1 : rounded;
  if (toward == Toward::up) rounded = copysign(rounded < x ? rounded + 1 : rounded, x);
  return size < whole ? rounded : x;
#endif
}

template <RealVec V>
BACKLIT_INLINE V round(V x) {
  return to_whole<Toward::nearest_even>(x);
}

template <RealVec V>
BACKLIT_INLINE V floor(V x) {
  return to_whole<Toward::down>(x);
}

template <RealVec V>
BACKLIT_INLINE V ceil(V x) {
  return to_whole<Toward::up>(x);
}

template <RealVec V>
BACKLIT_INLINE V trunc(V x) {
  return to_whole<Toward::zero>(x);
}

// `const` lets the compiler share a call that a kernel makes twice.
#define BACKLIT_UNARY(name)                     \
  [[gnu::const]] Vec<float> name(Vec<float> x); \
  [[gnu::const]] Vec<double> name(Vec<double> x)
#define BACKLIT_BINARY(name)                                  \
  [[gnu::const]] Vec<float> name(Vec<float> a, Vec<float> b); \
  [[gnu::const]] Vec<double> name(Vec<double> a, Vec<double> b)

BACKLIT_UNARY(exp);
BACKLIT_UNARY(exp2);
BACKLIT_UNARY(expm1);
BACKLIT_UNARY(log);
BACKLIT_UNARY(log2);
BACKLIT_UNARY(log10);
BACKLIT_UNARY(log1p);
BACKLIT_UNARY(sin);
BACKLIT_UNARY(cos);
BACKLIT_UNARY(tan);
BACKLIT_UNARY(asin);
BACKLIT_UNARY(acos);
BACKLIT_UNARY(atan);
BACKLIT_UNARY(sinh);
BACKLIT_UNARY(cosh);
BACKLIT_UNARY(tanh);
BACKLIT_UNARY(asinh);
BACKLIT_UNARY(acosh);
BACKLIT_UNARY(atanh);
BACKLIT_UNARY(erf);
BACKLIT_UNARY(erfc);
BACKLIT_UNARY(lgamma);
BACKLIT_BINARY(atan2);
BACKLIT_BINARY(pow);
BACKLIT_BINARY(fmod);
BACKLIT_BINARY(hypot);
BACKLIT_BINARY(nextafter);

#undef BACKLIT_UNARY
#undef BACKLIT_BINARY

}  // namespace backlit::BACKLIT_LEVEL
