// The functions that call libm on each lane, always or for unusual arguments.
#include <math.h>

#include "kernels/vector/floating_point.h"

namespace backlit::BACKLIT_LEVEL {

#define BACKLIT_UNARY(T, name, libm)                    \
  Vec<T> name(Vec<T> x) {                               \
    return each_lane(x, [](T a) { return ::libm(a); }); \
  }
#define BACKLIT_BINARY(T, name, libm)                              \
  Vec<T> name(Vec<T> a, Vec<T> b) {                                \
    return each_lane(a, b, [](T x, T y) { return ::libm(x, y); }); \
  }

BACKLIT_UNARY(double, erf, erf)
BACKLIT_UNARY(double, erfc, erfc)
BACKLIT_UNARY(double, lgamma, lgamma)
BACKLIT_UNARY(float, lgamma, lgamma)  // libm's float version is several units out near its zeros
BACKLIT_BINARY(double, pow, pow)
BACKLIT_BINARY(double, fmod, fmod)
BACKLIT_BINARY(double, hypot, hypot)
BACKLIT_BINARY(double, nextafter, nextafter)
BACKLIT_BINARY(float, nextafter, nextafterf)

Vec<float> fmod(Vec<float> a, Vec<float> b) {
  // While the quotient has at most 28 bits, double arithmetic finds the remainder exactly.
  if (any((abs(a) > abs(b) * 0x1p28f) | (abs(b) == infinity<float>))) {
    return each_lane(a, b, [](float x, float y) { return ::fmodf(x, y); });
  }
  const auto remainder = [](Vec<double> x, Vec<double> y) { return x - trunc(x / y) * y; };
  const Vec<float> out = in_double(a, b, remainder);
  return where(abs(a) < infinity<float>, copysign(out, a), splat(not_a_number<float>));
}

Vec<float> hypot(Vec<float> a, Vec<float> b) {
  const auto length = [](Vec<double> x, Vec<double> y) { return sqrt(x * x + y * y); };
  const auto infinite = (abs(a) == infinity<float>) | (abs(b) == infinity<float>);
  return where(infinite, splat(infinity<float>), in_double(a, b, length));
}

}  // namespace backlit::BACKLIT_LEVEL
