// Arithmetic and elementary functions of complex numbers, with C's branch cuts.
DEVICE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
DEVICE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
DEVICE Complex operator-(Complex a) { return {-a.re, -a.im}; }
DEVICE bool operator==(Complex a, Complex b) { return a.re == b.re && a.im == b.im; }
DEVICE bool operator!=(Complex a, Complex b) { return !(a == b); }
DEVICE Complex operator*(Complex a, double b) { return {a.re * b, a.im * b}; }
DEVICE Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Dividing through by the larger part of `b` keeps its square from overflowing.
DEVICE Complex operator/(Complex a, Complex b) {
  if (b.im == 0) return {a.re / b.re, a.im / b.re};
  if (abs(b.re) < abs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
  const double ratio = b.im / b.re, scale = b.re + b.im * ratio;
  return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
}

// A real result keeps the complex type here; `store` drops the imaginary part.
DEVICE Complex abs(Complex z) { return {hypot(z.re, z.im), 0}; }
DEVICE Complex angle(Complex z) { return {atan2(z.im, z.re), 0}; }
DEVICE Complex real(Complex z) { return {z.re, 0}; }
DEVICE Complex imag(Complex z) { return {z.im, 0}; }
DEVICE Complex complex(Complex a, Complex b) { return {a.re, b.re}; }
DEVICE Complex conj(Complex z) { return {z.re, -z.im}; }
DEVICE Complex times_i(Complex z) { return {-z.im, z.re}; }
DEVICE Complex over_i(Complex z) { return {z.im, -z.re}; }
DEVICE Complex one_plus(Complex z) { return {1 + z.re, z.im}; }

DEVICE Complex exp(Complex z) {
  const double size = exp(z.re);
  return {size * cos(z.im), z.im == 0 ? z.im : size * sin(z.im)};
}
DEVICE Complex exp2(Complex z) { return exp(z * log(2.0)); }
DEVICE Complex expm1(Complex z) {
  const double half = sin(z.im / 2);
  return {expm1(z.re) * cos(z.im) - 2 * half * half, exp(z.re) * sin(z.im)};
}

DEVICE Complex log(Complex z) { return {log(hypot(z.re, z.im)), atan2(z.im, z.re)}; }
DEVICE Complex log2(Complex z) { return log(z) * (1 / log(2.0)); }
DEVICE Complex log10(Complex z) { return log(z) * (1 / log(10.0)); }
DEVICE Complex log1p(Complex z) {
  if (hypot(z.re, z.im) > 0.5) return log(one_plus(z));
  return {log1p(z.re * (2 + z.re) + z.im * z.im) / 2, atan2(z.im, 1 + z.re)};
}

DEVICE Complex sqrt(Complex z) {
  if (z.re == 0 && z.im == 0) return {0, z.im};
  if (abs(z.im) == INFINITY) return {INFINITY, z.im};
  const double larger = sqrt(abs(z.re) / 2 + hypot(z.re / 2, z.im / 2));
  const double smaller = abs(z.im) / (2 * larger);
  if (z.re >= 0) return {larger, copysign(smaller, z.im)};
  return {smaller, copysign(larger, z.im)};
}

DEVICE Complex pow(Complex base, Complex exponent) {
  if (exponent == Complex{0, 0}) return {1, 0};
  if (exponent == Complex{1, 0}) return base;
  if (base == Complex{0, 0} && exponent.re > 0) return {0, 0};
  return exp(exponent * log(base));
}
DEVICE Complex uniform_pow(Complex base, Complex exponent) {
  return exponent == Complex{2, 0} ? base * base : pow(base, exponent);
}

DEVICE Complex sinh(Complex z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
DEVICE Complex cosh(Complex z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }
DEVICE Complex tanh(Complex z) {
  // From here on the real part rounds to 1, and the squares below would overflow.
  if (abs(z.re) > 20) return {copysign(1.0, z.re), 2 * sin(2 * z.im) * exp(-2 * abs(z.re))};
  const double rise = sinh(z.re), run = cos(z.im), scale = rise * rise + run * run;
  return {rise * cosh(z.re) / scale, sin(z.im) * run / scale};
}
DEVICE Complex sin(Complex z) { return over_i(sinh(times_i(z))); }
DEVICE Complex cos(Complex z) { return cosh(times_i(z)); }
DEVICE Complex tan(Complex z) { return over_i(tanh(times_i(z))); }

// These three are products of square roots, which neither cancel nor cross a cut (Kahan's way).
DEVICE Complex asin(Complex z) {
  const Complex a = sqrt(one_plus(-z)), b = sqrt(one_plus(z));
  return {atan2(z.re, (a * b).re), asinh((conj(a) * b).im)};
}
DEVICE Complex acos(Complex z) {
  const Complex a = sqrt(one_plus(-z)), b = sqrt(one_plus(z));
  return {2 * atan2(a.re, b.re), asinh((conj(b) * a).im)};
}
DEVICE Complex acosh(Complex z) {
  const Complex a = sqrt(Complex{z.re - 1, z.im}), b = sqrt(one_plus(z));
  return {asinh((conj(a) * b).re), 2 * atan2(a.im, b.re)};
}
DEVICE Complex asinh(Complex z) { return over_i(asin(times_i(z))); }
DEVICE Complex atanh(Complex z) { return (log1p(z) - log1p(-z)) * 0.5; }
DEVICE Complex atan(Complex z) { return over_i(atanh(times_i(z))); }
