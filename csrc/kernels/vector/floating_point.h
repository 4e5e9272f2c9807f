// The layout of float and double, and ways to take a vector apart, for the vector maths.
#pragma once

#include <limits>

#include "kernels/vector/math.h"

namespace backlit::BACKLIT_LEVEL {

template <class T>
using Bits = Vec<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <class T>
constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
template <class T>
constexpr int exponent_bias = std::numeric_limits<T>::max_exponent - 1;
template <class T>
constexpr T infinity = std::numeric_limits<T>::infinity();
template <class T>
constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();

// Adding this rounds a small number to an integer, which then sits in the lowest bits.
template <class T>
constexpr T shifter = T(uint64_t{3} << (fraction_bits<T> - 1));

// A vector of floats as two vectors of doubles.
struct Widened {
  using Doubles = Packed<double, lanes<float>>;
  Vec<double> low, high;

  BACKLIT_INLINE Widened(Vec<double> first, Vec<double> second) : low(first), high(second) {}

  BACKLIT_INLINE explicit Widened(Vec<float> x) {
    *this = __builtin_bit_cast(Widened, __builtin_convertvector(x, Doubles));
  }

  BACKLIT_INLINE Vec<float> narrow() const {
    return __builtin_convertvector(__builtin_bit_cast(Doubles, *this), Vec<float>);
  }
};

// Applies a function of two vectors of doubles to two vectors of floats.
template <class Function>
BACKLIT_INLINE Vec<float> in_double(Vec<float> a, Vec<float> b, Function function) {
  const Widened x(a), y(b);
  return Widened(function(x.low, y.low), function(x.high, y.high)).narrow();
}

// Applies a scalar function. A lane that repeats the one before it, as the padding of a short
// vector does, costs no call.
template <RealVec V, class Function>
[[gnu::noinline]] V each_lane(V a, V b, Function function) {
  const auto a_bits = (MaskOf<V>)a, b_bits = (MaskOf<V>)b;
  V out = {};
  for (int i = 0; i < lanes<Element<V>>; ++i) {
    const bool repeats = i > 0 && a_bits[i] == a_bits[i - 1] && b_bits[i] == b_bits[i - 1];
    out[i] = repeats ? out[i - 1] : function(a[i], b[i]);
  }
  return out;
}

template <RealVec V, class Function>
BACKLIT_INLINE V each_lane(V x, Function function) {
  return each_lane(x, x, [=](Element<V> a, Element<V>) { return function(a); });
}

}  // namespace backlit::BACKLIT_LEVEL

// Defines both overloads that math.h declares from one template, `name_of<T>`.
#define BACKLIT_BOTH_PRECISIONS(name)                           \
  Vec<float> name(Vec<float> x) { return name##_of<float>(x); } \
  Vec<double> name(Vec<double> x) { return name##_of<double>(x); }
