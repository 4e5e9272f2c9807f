// log and the functions built on it: the inverse hyperbolic functions and pow.
#include "kernels/vector/exponential.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

// log(x) = exponent * ln(2) + rest.
template <class T>
struct Logarithm {
  Vec<T> exponent, rest;
};

template <class T, int Terms>
BACKLIT_INLINE Logarithm<T> split_normal(Vec<T> x) {
  // x = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto lowest = (Bits<T>)splat<T>(std::numbers::sqrt2 / 2), one = (Bits<T>)splat<T>(1);
  const Bits<T> field = ((Bits<T>)x + (one - lowest)) >> fraction_bits<T>;
  const Vec<T> f = (Vec<T>)((Bits<T>)x + one - (field << fraction_bits<T>)) - 1;
  const Vec<T> exponent = (Vec<T>)(field | (Bits<T>)splat(shifter<T>)) - Exponential<T>::offset;
  // log(1 + f) = 2 atanh(s), and 2s = f - s f leaves only a small term to be rounded.
  static constexpr auto series =
      fit_series<T, Terms>(0, 0.0295, [](int k) { return Exact{2} / (2 * k + 3); });
  const Vec<T> s = f / (2 + f), square = s * s;
  return {exponent, fma(s, fma(square, series(square), -f), f)};
}

template <class T, int Terms = by_precision<T>(3, 7)>
BACKLIT_INLINE Logarithm<T> split(Vec<T> x) {
  const auto tiny = x < std::numeric_limits<T>::min(), finite = x < infinity<T>;
  if (!any(tiny | ~finite)) [[likely]]
    return split_normal<T, Terms>(x);
  const auto [exponent, rest] = split_normal<T, Terms>(where(tiny, x * T(0x1p60), x));
  const Vec<T> special = x == 0 ? splat(-infinity<T>) : x < 0 ? splat(not_a_number<T>) : x;
  return {where(tiny, exponent - 60, exponent), where((x > 0) & finite, rest, special)};
}

template <class T>
Vec<T> log_of(Vec<T> x) {
  const auto [exponent, rest] = split<T>(x);
  return fma(exponent, splat(ln2_high<T>), fma(exponent, splat(ln2_low<T>), rest));
}

template <class T>
Vec<T> log2_of(Vec<T> x) {
  const auto [exponent, rest] = split<T>(x);
  return fma(rest, splat(std::numbers::log2e_v<T>), exponent);
}

// With log10(2) in two parts, powers of ten give whole numbers.
template <class T>
Vec<T> log10_of(Vec<T> x) {
  constexpr T high = 0x1.344p-2, low = 0x1.3509f79fef312p-18;
  const auto [exponent, rest] = split<T>(x);
  return fma(exponent, splat(high), fma(rest, splat(std::numbers::log10e_v<T>), exponent * low));
}

template <class T>
Vec<T> log1p_of(Vec<T> x) {
  const Vec<T> sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return copysign(log(sum) + where(lost == lost, lost, Vec<T>{}), x);
}

// From here on 1 is nothing beside x^2, and both asinh and acosh are log(2x).
template <class T>
constexpr T huge = 0x1p28;

template <class T>
Vec<T> asinh_of(Vec<T> x) {
  const Vec<T> size = abs(x), square = x * x;
  const auto large = size > huge<T>;
  const Vec<T> out = log1p(where(large, size - 1, size + square / (1 + sqrt(1 + square))));
  return copysign(where(large, out + std::numbers::ln2_v<T>, out), x);
}

template <class T>
Vec<T> acosh_of(Vec<T> x) {
  const Vec<T> excess = where(x < 1, splat(not_a_number<T>), x - 1);
  const auto large = x > huge<T>;
  const Vec<T> out = log1p(where(large, excess, excess + sqrt(fma(excess, excess, 2 * excess))));
  return where(large, out + std::numbers::ln2_v<T>, out);
}

template <class T>
Vec<T> atanh_of(Vec<T> x) {
  const Vec<T> size = abs(x);
  return copysign(T(0.5) * log1p(2 * (size / (1 - size))), x);
}

}  // namespace

BACKLIT_BOTH_PRECISIONS(log)
BACKLIT_BOTH_PRECISIONS(log2)
BACKLIT_BOTH_PRECISIONS(log10)
BACKLIT_BOTH_PRECISIONS(log1p)
BACKLIT_BOTH_PRECISIONS(asinh)
BACKLIT_BOTH_PRECISIONS(acosh)
BACKLIT_BOTH_PRECISIONS(atanh)

Vec<float> pow(Vec<float> base, Vec<float> power) {
  // The power magnifies the logarithm's error up to 128 times, so this works to about 36 bits.
  const Vec<float> size = abs(base);
  Vec<float> out = in_double(size, power, [](Vec<double> x, Vec<double> y) {
    const auto [exponent, rest] = split_normal<double, 4>(x);
    const Vec<double> bits = y * fma(rest, splat(std::numbers::log2e), exponent);
    return Exponential<double>::base_two<6>(clip(bits, 160.0)).value();
  });
  const auto ordinary = (size > 0) & (size < infinity<float>);
  if (!any(~ordinary | (base < 0) | (abs(power) == infinity<float>) | (power != power))) return out;

  const Vec<float> extreme = (size == 0) == (power < 0) ? splat(infinity<float>) : Vec<float>{};
  out = where(ordinary, out, extreme);
  const auto whole = trunc(power) == power, odd = whole & (trunc(power * 0.5f) * 2 != power);
  out = where(odd, copysign(out, base), out);
  out = where((base != base) | (power != power) | (ordinary & (base < 0) & ~whole),
              splat(not_a_number<float>), out);
  const auto one = (power == 0) | (base == 1) | ((base == -1) & whole & ~odd);
  return where(one, splat(1.f), out);
}

}  // namespace backlit::BACKLIT_LEVEL
