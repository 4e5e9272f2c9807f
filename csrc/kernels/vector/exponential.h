// The heart of exp, inline for the functions built on it and for softmax's inner loop.
#pragma once

#include "kernels/vector/floating_point.h"
#include "kernels/vector/polynomial.h"

namespace backlit::BACKLIT_LEVEL {

// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
template <class T>
constexpr T ln2_high = by_precision<T>(0x1.62e4p-1, 0x1.62e42feep-1);
template <class T>
constexpr T ln2_low = by_precision<T>(0x1.7f7d1cf79abcap-20, 0x1.a39ef35793c76p-33);

// Up to `exp_normal`, both exp(x) and exp(-x) are normal numbers. By `exp_saturated` they have
// become infinity and zero.
template <class T>
constexpr T exp_normal = by_precision<T>(87, 708);
template <class T>
constexpr T exp_saturated = by_precision<T>(110, 750);

// Limits x to [-bound, bound], and keeps a NaN.
template <class T>
BACKLIT_INLINE Vec<T> clip(Vec<T> x, T bound) {
  x = splat(bound) < x ? splat(bound) : x;
  return splat(-bound) > x ? splat(-bound) : x;
}

// expm1(r) for |r| <= ln(2) / 2.
template <class T, int Terms = by_precision<T>(5, 10)>
BACKLIT_INLINE Vec<T> expm1_near_zero(Vec<T> r) {
  static constexpr auto rest =
      fit_series<T, Terms>(-0.347, 0.347, [](int k) { return 1 / factorial(k + 2); });
  return fma(r * r, rest(r), r);
}

// The number 2^n * (1 + fraction).
template <class T>
struct Exponential {
  static constexpr T offset = shifter<T> + exponent_bias<T>;
  Vec<T> shifted_n;  // n + offset, whose lowest bits are the exponent field of 2^n
  Vec<T> fraction;

  // exp(x + tail), for x within exp_saturated. The tail holds digits that x has no room for.
  template <class... Tail>
  BACKLIT_INLINE static Exponential of(Vec<T> x, Tail... tail) {
    const Vec<T> shifted = fma((x + ... + tail), splat(std::numbers::log2e_v<T>), splat(offset));
    const Vec<T> n = shifted - offset;
    const Vec<T> r = fma(n, splat(-ln2_low<T>), (fma(n, splat(-ln2_high<T>), x) + ... + tail));
    return {shifted, expm1_near_zero<T>(r)};
  }

  // 2^x.
  template <int Terms = by_precision<T>(5, 10)>
  BACKLIT_INLINE static Exponential base_two(Vec<T> x) {
    const Vec<T> shifted = x + offset;
    return {shifted, expm1_near_zero<T, Terms>((x - (shifted - offset)) * std::numbers::ln2_v<T>)};
  }

  BACKLIT_INLINE static Vec<T> power_of_two(Vec<T> shifted) {
    return (Vec<T>)((Bits<T>)shifted << fraction_bits<T>);
  }

  // These two need 2^n to be a normal number.
  BACKLIT_INLINE Vec<T> value() const { return (1 + fraction) * power_of_two(shifted_n); }

  BACKLIT_INLINE Vec<T> minus_one() const {
    const Vec<T> power = power_of_two(shifted_n);
    return fma(power, fraction, power - 1);
  }

  // The value times `factor`, for any n: scaling in two steps overflows and underflows properly.
  BACKLIT_INLINE Vec<T> times(Vec<T> factor) const {
    const Vec<T> half = (shifted_n - offset) * T(0.5) + offset;
    return fma(factor, fraction, factor) * power_of_two(half) *
           power_of_two(shifted_n - half + offset);
  }
};

template <class T>
BACKLIT_INLINE Vec<T> exp_of(Vec<T> x) {
  if (!any(abs(x) > exp_normal<T>)) [[likely]]
    return Exponential<T>::of(x).value();
  return Exponential<T>::of(clip(x, exp_saturated<T>)).times(splat<T>(1));
}

}  // namespace backlit::BACKLIT_LEVEL
