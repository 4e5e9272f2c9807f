// The trigonometric functions and their inverses.
#include <math.h>

#include "kernels/vector/floating_point.h"
#include "kernels/vector/polynomial.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

// pi / 2 as a sum. Without FMA the first parts are short, to keep their multiples exact. Angles
// beyond `limit` need more digits of pi than these, and go to libm.
template <class T, bool Fused = has_fma>
struct HalfPi;
template <>
struct HalfPi<float, true> {
  static constexpr float limit = 1e5, parts[] = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
};
template <>
struct HalfPi<double, true> {
  static constexpr double limit = 1e9, parts[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                                  -0x1.f1976b7ed8fbcp-110};
};
template <>
struct HalfPi<float, false> {
  static constexpr float limit = 6e3,
                         parts[] = {0x1.922p+0, -0x1.2aep-18, -0x1.deap-31, 0x1.184698p-44};
};
template <>
struct HalfPi<double, false> {
  static constexpr double limit = 1e6, parts[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34,
                                                  0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
};

constexpr Exact alternating(int k, Exact size) { return k % 2 ? -size : size; }

// An angle as quarter turns plus a rest of at most about pi / 4.
template <class T>
struct Angle {
  static constexpr Exact largest_square = 0.625;
  static constexpr int terms = by_precision<T>(3, 6);
  Bits<T> quarters;
  Vec<T> rest, square;

  BACKLIT_INLINE explicit Angle(Vec<T> x) : rest(x) {
    const Vec<T> shifted = fma(x, splat(2 * std::numbers::inv_pi_v<T>), splat(shifter<T>));
    quarters = (Bits<T>)shifted;
    for (T part : HalfPi<T>::parts) rest = fma(shifted - shifter<T>, splat(-part), rest);
    square = rest * rest;
  }

  BACKLIT_INLINE Vec<T> sin_of_rest() const {
    static constexpr auto series = fit_series<T, terms>(
        0, largest_square, [](int k) { return alternating(k + 1, 1 / factorial(2 * k + 3)); });
    return fma(rest * square, series(square), rest);
  }

  BACKLIT_INLINE Vec<T> cos_of_rest() const {
    static constexpr auto series = fit_series<T, terms>(
        0, largest_square, [](int k) { return alternating(k, 1 / factorial(2 * k + 4)); });
    return fma(square, fma(square, series(square), splat<T>(-0.5)), splat<T>(1));
  }

  // tan r = r + (sin r - r cos r) / cos r, in which the quotient's error hardly counts.
  BACKLIT_INLINE Vec<T> tan_of_rest() const {
    static constexpr auto series = fit_series<T, terms + 1>(0, largest_square, [](int k) {
      return alternating(k, (2 * k + 2) / factorial(2 * k + 3));
    });
    return fma(rest * square, series(square) / cos_of_rest(), rest);
  }

  BACKLIT_INLINE Mask<T> odd() const { return (Mask<T>)-(quarters & 1); }

  BACKLIT_INLINE Vec<T> sine() const {
    const Bits<T> sign = (quarters & 2) << (8 * sizeof(T) - 2);
    return (Vec<T>)((Bits<T>)where(odd(), cos_of_rest(), sin_of_rest()) ^ sign);
  }
};

template <class T, class Libm>
BACKLIT_INLINE Vec<T> mend_large_angles(Vec<T> out, Vec<T> x, Libm libm) {
  const auto large = abs(x) > HalfPi<T>::limit;
  if (!any(large)) [[likely]]
    return out;
  return where(large, each_lane(where(large, x, Vec<T>{}), libm), out);
}

// For odd functions, which are computed on |x| so that -0.0 keeps its sign.
template <class T>
BACKLIT_INLINE Vec<T> times_sign(Vec<T> out, Vec<T> x) {
  return (Vec<T>)((Mask<T>)out ^ sign_bit(x));
}

template <class T>
Vec<T> sin_of(Vec<T> x) {
  const Vec<T> out = times_sign<T>(Angle<T>(abs(x)).sine(), x);
  return mend_large_angles<T>(out, x, [](double a) -> T { return ::sin(a); });
}

template <class T>
Vec<T> cos_of(Vec<T> x) {
  Angle<T> angle(x);
  angle.quarters += 1;
  return mend_large_angles<T>(angle.sine(), x, [](double a) -> T { return ::cos(a); });
}

template <class T>
Vec<T> tan_of(Vec<T> x) {
  const Angle<T> angle(abs(x));
  const Vec<T> t = angle.tan_of_rest(), out = times_sign<T>(where(angle.odd(), -1 / t, t), x);
  return mend_large_angles<T>(out, x, [](double a) -> T { return ::tan(a); });
}

// eighths * pi / 4 + rest, with the digits of pi that T has no room for.
template <class T>
BACKLIT_INLINE Vec<T> add_eighth_turns(Vec<T> eighths, Vec<T> rest) {
  constexpr T high = HalfPi<T, true>::parts[0] / 2, low = HalfPi<T, true>::parts[1] / 2;
  return fma(eighths, splat(high), fma(eighths, splat(low), rest));
}

// The angle of the point (x, y), where neither is negative and x + y does not overflow.
template <class T>
BACKLIT_INLINE Vec<T> first_quadrant(Vec<T> y, Vec<T> x) {
  static constexpr auto series = fit_series<T, by_precision<T>(6, 13)>(
      0, 0.25, [](int k) { return alternating(k + 1, Exact{1} / (2 * k + 3)); });
  // Measuring from the nearest of the axes and the diagonal leaves a slope of at most 1/2.
  const auto flat = y + y<x, steep = y> x + x;
  const Vec<T> slope =
      where(flat, y, where(steep, -x, y - x)) / where(flat, x, where(steep, y, y + x));
  const Vec<T> square = slope * slope;
  return add_eighth_turns<T>(where(flat, Vec<T>{}, where(steep, splat<T>(2), splat<T>(1))),
                             fma(slope * square, series(square), slope));
}

template <class T>
Vec<T> atan_of(Vec<T> x) {
  return copysign(first_quadrant<T>(abs(x), splat<T>(1)), x);
}

template <class T>
Vec<T> atan2_of(Vec<T> y, Vec<T> x) {
  const Vec<T> angle = first_quadrant<T>(abs(y), abs(x));
  const Vec<T> out = copysign(x < 0 ? add_eighth_turns<T>(splat<T>(4), -angle) : angle, y);
  const Vec<T> reach = abs(x) + abs(y);
  const auto special = (reach == 0) | (reach == infinity<T>);
  if (!any(special)) [[likely]]
    return out;
  const auto libm = [](double a, double b) -> T { return ::atan2(a, b); };
  return where(special, each_lane(where(special, y, Vec<T>{}), where(special, x, Vec<T>{}), libm),
               out);
}

// asin(x) where |x| <= 1/2, and elsewhere acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)).
template <class T>
BACKLIT_INLINE Vec<T> folded_asin(Vec<T> x, Mask<T> steep) {
  static constexpr auto series = fit_series<T, by_precision<T>(5, 13)>(0, 0.25, [](int k) {
    Exact product = 1;
    for (int i = 1; i <= k + 1; ++i) product *= Exact(2 * i - 1) / (2 * i);
    return product / (2 * k + 3);
  });
  const Vec<T> square = where(steep, (1 - abs(x)) * T(0.5), x * x);
  const Vec<T> root = where(steep, sqrt(square), x);
  return fma(root * square, series(square), root);
}

template <class T>
Vec<T> asin_of(Vec<T> x) {
  const auto steep = abs(x) > T(0.5);
  const Vec<T> angle = folded_asin<T>(x, steep);
  return copysign(where(steep, add_eighth_turns<T>(splat<T>(2), -2 * angle), angle), x);
}

template <class T>
Vec<T> acos_of(Vec<T> x) {
  const auto steep = abs(x) > T(0.5);
  const Vec<T> angle = folded_asin<T>(x, steep);
  const Vec<T> eighths = where(steep, x < 0 ? splat<T>(4) : Vec<T>{}, splat<T>(2));
  return add_eighth_turns<T>(eighths, where(steep, times_sign<T>(2 * angle, x), -angle));
}

}  // namespace

BACKLIT_BOTH_PRECISIONS(sin)
BACKLIT_BOTH_PRECISIONS(cos)
BACKLIT_BOTH_PRECISIONS(tan)
BACKLIT_BOTH_PRECISIONS(asin)
BACKLIT_BOTH_PRECISIONS(acos)
BACKLIT_BOTH_PRECISIONS(atan)
Vec<float> atan2(Vec<float> y, Vec<float> x) { return atan2_of<float>(y, x); }
Vec<double> atan2(Vec<double> y, Vec<double> x) { return atan2_of<double>(y, x); }

}  // namespace backlit::BACKLIT_LEVEL
