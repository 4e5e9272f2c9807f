// A stream of random numbers for each element: Philox 4x32-10, and the distributions made from it.
class Random {
 public:
  DEVICE Random(Long key, Long stream) : key_(key), stream_(stream) {}

  DEVICE unsigned word() {
    if (drawn_ % 4 == 0) refill();
    const unsigned next = words_[0];
    words_[0] = words_[1], words_[1] = words_[2], words_[2] = words_[3], ++drawn_;
    return next;
  }

  DEVICE Unsigned two_words() {
    const Unsigned high = word();
    return high << 32 | word();
  }

  // From 0 up to, but not including, 1.
  template <class V>
  DEVICE V fraction() {
    if constexpr (same<V, float>) {
      return (word() >> 8) * 0x1p-24f;
    } else {
      return (two_words() >> 11) * 0x1p-53;
    }
  }

  DEVICE Long between(Long least, Long most) {
    const Unsigned span = Unsigned(most) - Unsigned(least) + 1;
    return Unsigned(least) + (span ? two_words() % span : two_words());
  }

  template <class V>
  DEVICE V normal() {
    const V radius = sqrt(-2 * log(1 - fraction<V>()));
    return radius * cos(V(6.283185307179586) * fraction<V>());
  }

  // Marsaglia and Tsang's rejection method. A shape below 1 is raised by 1, and the draw scaled.
  DEVICE double gamma(double shape) {
    if (!(shape > 0 && shape < INFINITY)) return shape < 0 ? NAN : shape;
    const double scale = shape < 1 ? pow(1 - fraction<double>(), 1 / shape) : 1;
    const double centre = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
    for (;;) {
      const double x = normal<double>(), root = 1 + x / sqrt(9 * centre);
      const double cube = root * root * root;
      if (root > 0 && log(1 - fraction<double>()) <= x * x / 2 + centre * (1 - cube + log(cube)))
        return scale * centre * cube;
    }
  }

  // Halves the trials at a time: the middle one of n sorted fractions is beta-distributed.
  DEVICE double binomial(double count, double p) {
    if (!(count < INFINITY) || p != p) return count * p;
    double successes = 0;
    while (count > 16) {
      const double rank = floor(count / 2) + 1, below = gamma(rank);
      const double middle = below / (below + gamma(count + 1 - rank));
      if (middle < p) {
        successes += rank, count -= rank, p = (p - middle) / (1 - middle);
      } else {
        count = rank - 1, p /= middle;
      }
    }
    for (; count >= 1; --count) successes += fraction<double>() < p;
    return successes;
  }

  // Skips many arrivals at a time: the time of the n-th is gamma-distributed.
  DEVICE double poisson(double rate) {
    if (!(rate < INFINITY)) return rate;
    double arrivals = 0;
    while (rate > 16) {
      const double skipped = floor(rate * 0.875), time = gamma(skipped);
      if (time >= rate) return arrivals + binomial(skipped - 1, rate / time);
      arrivals += skipped, rate -= time;
    }
    while ((rate += log(1 - fraction<double>())) > 0) ++arrivals;
    return arrivals;
  }

 private:
  DEVICE void refill() {
    unsigned a = drawn_ / 4, b = 0, c = stream_, d = stream_ >> 32, low = key_, high = key_ >> 32;
    for (int step = 0; step < 10; ++step, low += 0x9e3779b9, high += 0xbb67ae85) {
      const Unsigned first = Unsigned(0xd2511f53) * a, second = Unsigned(0xcd9e8d57) * c;
      a = unsigned(second >> 32) ^ b ^ low, b = second;
      c = unsigned(first >> 32) ^ d ^ high, d = first;
    }
    words_[0] = a, words_[1] = b, words_[2] = c, words_[3] = d;
  }

  Unsigned key_, stream_;
  unsigned drawn_ = 0, words_[4];
};
