// The functions that have no vector form here: they call libm on each lane.
#include <math.h>

#include "kernels/vector/math.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

// A lane that repeats the one before it, as the padding of a short vector does, costs no call.
template <RealVec V, class Function>
V each_lane(V a, V b, Function function) {
  const auto a_bits = (MaskOf<V>)a, b_bits = (MaskOf<V>)b;
  V out = {};
  for (int i = 0; i < lanes<Element<V>>; ++i) {
    const bool repeats = i > 0 && a_bits[i] == a_bits[i - 1] && b_bits[i] == b_bits[i - 1];
    out[i] = repeats ? out[i - 1] : function(a[i], b[i]);
  }
  return out;
}

}  // namespace

#define UNARY(T, name, libm)                                  \
  Vec<T> name(Vec<T> x) {                                     \
    return each_lane(x, x, [](T a, T) { return ::libm(a); }); \
  }
#define BINARY(T, name, libm)                                      \
  Vec<T> name(Vec<T> a, Vec<T> b) {                                \
    return each_lane(a, b, [](T x, T y) { return ::libm(x, y); }); \
  }

UNARY(float, exp, expf)
UNARY(double, exp, exp)
UNARY(float, exp2, exp2f)
UNARY(double, exp2, exp2)
UNARY(float, expm1, expm1f)
UNARY(double, expm1, expm1)
UNARY(float, log, logf)
UNARY(double, log, log)
UNARY(float, log2, log2f)
UNARY(double, log2, log2)
UNARY(float, log10, log10f)
UNARY(double, log10, log10)
UNARY(float, log1p, log1pf)
UNARY(double, log1p, log1p)
UNARY(float, sin, sinf)
UNARY(double, sin, sin)
UNARY(float, cos, cosf)
UNARY(double, cos, cos)
UNARY(float, tan, tanf)
UNARY(double, tan, tan)
UNARY(float, asin, asinf)
UNARY(double, asin, asin)
UNARY(float, acos, acosf)
UNARY(double, acos, acos)
UNARY(float, atan, atanf)
UNARY(double, atan, atan)
UNARY(float, sinh, sinhf)
UNARY(double, sinh, sinh)
UNARY(float, cosh, coshf)
UNARY(double, cosh, cosh)
UNARY(float, tanh, tanhf)
UNARY(double, tanh, tanh)
UNARY(float, asinh, asinhf)
UNARY(double, asinh, asinh)
UNARY(float, acosh, acoshf)
UNARY(double, acosh, acosh)
UNARY(float, atanh, atanhf)
UNARY(double, atanh, atanh)
UNARY(float, erf, erff)
UNARY(double, erf, erf)
UNARY(float, erfc, erfcf)
UNARY(double, erfc, erfc)
UNARY(float, lgamma, lgammaf)
UNARY(double, lgamma, lgamma)
BINARY(float, atan2, atan2f)
BINARY(double, atan2, atan2)
BINARY(float, pow, powf)
BINARY(double, pow, pow)
BINARY(float, fmod, fmodf)
BINARY(double, fmod, fmod)
BINARY(float, hypot, hypotf)
BINARY(double, hypot, hypot)
BINARY(float, nextafter, nextafterf)
BINARY(double, nextafter, nextafter)

}  // namespace backlit::BACKLIT_LEVEL
