// The standard normal distribution, inline so that GELU's derivative finds its exponential once.
#pragma once

#include "kernels/vector/exponential.h"

namespace backlit::BACKLIT_LEVEL {

template <class T>
constexpr T normal_peak = std::numbers::inv_sqrtpi_v<T> / std::numbers::sqrt2_v<T>;

// Beyond this the tail would be a subnormal float, and counts as zero.
inline constexpr float normal_reach = 12.8f;

// The tail's area over the density (Mills' ratio), by its series or its continued fraction.
constexpr Exact mills_ratio(Exact x) {
  if (x < 1.5) {
    return power_series(x, [](int k) {
      Exact coefficient = k % 2 ? -1 : 0.5 / normal_peak<Exact>;
      for (; k > 1; k -= 2) coefficient /= k;
      return coefficient;
    });
  }
  Exact denominator = x;
  for (int k = 200; k > 0; --k) denominator = x + k / denominator;
  return 1 / denominator;
}

BACKLIT_INLINE Vec<float> normal_density(Vec<float> x) {
  const auto bell = Exponential<float>::base_two(x * x * float(-0.5 * std::numbers::log2e));
  const Vec<float> peak = splat(normal_peak<float>);
  return where(abs(x) > normal_reach, Vec<float>{},
               fma(peak, bell.fraction, peak) * bell.power_of_two(bell.shifted_n));
}

BACKLIT_INLINE Vec<float> normal_cdf(Vec<float> x) {
  // (|x| + 3) times Mills' ratio is nearly constant. The variable is 3 / (|x| + 3) - 1 / 2.
  static constexpr auto scaled =
      fit<float, 9>(-0.31, 0.5, [](Exact u) { return mills_ratio(3 / (u + 0.5) - 3) / (u + 0.5); });
  const Vec<float> shrunk = 3 / (abs(x) + 3);
  const Vec<float> tail = normal_density(x) * shrunk * scaled(shrunk - 0.5f);
  return where(x > 0, 1 - tail, tail);
}

BACKLIT_INLINE Vec<double> normal_density(Vec<double> x) {
  return exp(-0.5 * x * x) * normal_peak<double>;
}

BACKLIT_INLINE Vec<double> normal_cdf(Vec<double> x) {
  return 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
}

}  // namespace backlit::BACKLIT_LEVEL
