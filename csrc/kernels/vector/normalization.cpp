// Normalisation, making all its passes over one channel or row while that is still in cache.
#include "kernels/normalization.h"

#include <cstring>

#include "kernels/scratch.h"
#include "kernels/thread_pool.h"
#include "kernels/vector/math.h"
#include "kernels/vector/product_tiles.h"

namespace backlit::BACKLIT_LEVEL {
namespace {

constexpr int64_t elements_per_thread = 8192;

template <class T>
struct Pair {
  Vec<T> first = {}, second = {};
  BACKLIT_INLINE void operator+=(Pair other) { first += other.first, second += other.second; }
};

// Sums term(0), term(1), ... in blocks, so that rounding errors stay small.
template <class T, class Term>
BACKLIT_INLINE Pair<T> sum_terms(int64_t count, const Term& term) {
  constexpr int64_t block = 256;
  Pair<T> total;
  for (int64_t i = 0; i < count;) {
    Pair<T> even, odd;
    const int64_t end = smaller(count, i + block);
    for (; i + 2 <= end; i += 2) even += term(i), odd += term(i + 1);
    if (i < end) even += term(i++);
    even += odd;
    total += even;
  }
  return total;
}

// The elements that share one statistic, which every lane holds.
// A function passed to `sums` or `each` gets an offset and the number of elements left there.
template <class T>
struct Runs {
  int64_t start, count, stride, length, index;

  template <class F>
  BACKLIT_INLINE Pair<T> sums(const F& f) const {
    const int64_t rest = length % lanes<T>;
    const Pair<T> total = sum_terms<T>(count, [&](int64_t run) __attribute__((always_inline)) {
      const int64_t first = start + run * stride;
      Pair<T> sum = sum_terms<T>(length / lanes<T>,
                                 [&](int64_t i) { return f(first + i * lanes<T>, lanes<T>); });
      if (rest) {
        const Pair<T> last = f(first + length - rest, rest);
        const Mask<T> inside = first_lanes<T>(rest);
        sum += {where(inside, last.first, Vec<T>{}), where(inside, last.second, Vec<T>{})};
      }
      return sum;
    });
    return {splat(horizontal_sum(total.first)), splat(horizontal_sum(total.second))};
  }
  template <class F>
  BACKLIT_INLINE void each(const F& f) const {
    for (int64_t run = 0; run < count; ++run) {
      int64_t at = start + run * stride, left = length;
      for (; left >= lanes<T>; left -= lanes<T>, at += lanes<T>) f(at, lanes<T>);
      if (left) f(at, left);
    }
  }
  Vec<T> read(const T* values, T absent = 0) const {
    return splat(values ? values[index] : absent);
  }
  void write(T* values, Vec<T> value) const {
    if (values) values[index] = value[0];
  }
};

template <class T, class Visit>
void for_each_channel(const Normalization<T>& of, const Visit& visit) {
  const int64_t grain = divide_up(elements_per_thread, of.outer * of.inner + 1);
  parallel_for(of.channels, grain, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      visit(Runs<T>{c * of.inner, of.outer, of.channels * of.inner, of.inner, c});
    }
  });
}

// Records the statistics of `group`. The second pass also corrects the mean, which matters when it
// is large beside the deviation.
template <class T>
BACKLIT_INLINE void measure(const Normalization<T>& of, const Runs<T> group, T size, T eps) {
  const T* input = of.input;
  const auto value = [=](int64_t at, int64_t left) {
    return Pair<T>{load_up_to(input + at, left)};
  };
  const Vec<T> guess = group.sums(value).first / size;
  const Pair<T> moments = group.sums([=](int64_t at, int64_t left) {
    const Vec<T> centred = load_up_to(input + at, left) - guess;
    return Pair<T>{centred, centred * centred};
  });
  const Vec<T> error = moments.first / size;
  const Vec<T> variance = maximum(moments.second / size - error * error, Vec<T>{});
  group.write(of.mean, guess + error);
  group.write(of.inverse_deviation, 1 / sqrt(variance + eps));
  group.write(of.variance, variance);
}

template <class T>
BACKLIT_INLINE void apply(const Normalization<T>& of, const Runs<T> channel, Vec<T> mean,
                          Vec<T> inverse, T* out) {
  const Vec<T> scale = inverse * channel.read(of.weight, 1), bias = channel.read(of.bias);
  channel.each([=, input = of.input](int64_t at, int64_t left) {
    store_up_to(out + at, fma(load_up_to(input + at, left) - mean, scale, bias), left);
  });
}

// The gradients of a channel's bias and weight.
template <class T>
BACKLIT_INLINE Pair<T> sum_grads(const Normalization<T>& of, const Runs<T> channel, const T* grad,
                                 Vec<T> mean, Vec<T> inverse) {
  const Pair<T> sums = channel.sums([=, input = of.input](int64_t at, int64_t left) {
    const Vec<T> g = load_up_to(grad + at, left);
    return Pair<T>{g, g * (load_up_to(input + at, left) - mean)};
  });
  return {sums.first, sums.second * inverse};
}

// `slope` and `offset` are what reaches the input through the variance and through the mean.
template <class T>
BACKLIT_INLINE void write_input_grad(const Normalization<T>& of, const Runs<T> channel,
                                     const T* grad, Vec<T> scale, Vec<T> mean, Vec<T> slope,
                                     Vec<T> offset, T* to) {
  channel.each([=, input = of.input](int64_t at, int64_t left) {
    const Vec<T> indirect = fma(load_up_to(input + at, left) - mean, slope, offset);
    store_up_to(to + at, fma(load_up_to(grad + at, left), scale, -indirect), left);
  });
}

template <class T>
void sum_rows(int64_t rows, int64_t columns, int64_t stride, const T* values, T* sums) {
  for (int64_t c = 0; sums && c < columns; c += lanes<T>) {
    const auto row = [=](int64_t i) {
      return Pair<T>{load_up_to(values + i * stride + c, columns - c)};
    };
    store_up_to(sums + c, sum_terms<T>(rows, row).first, columns - c);
  }
}

template <class T>
Runs<T> row_of(const Normalization<T>& of, int64_t row) {
  return {row * of.channels, 1, 0, of.channels, row};
}

template <class T>
void batch_norm(const Normalization<T>& of, double eps, T* out) {
  for_each_channel(of, [&](const Runs<T> channel) {
    if (of.measures) measure<T>(of, channel, of.outer * of.inner, eps);
    apply(of, channel, channel.read(of.mean), channel.read(of.inverse_deviation), out);
  });
}

template <class T>
void batch_norm_backward(const Normalization<T>& of, const T* grad, NormalizationGrads<T> grads) {
  for_each_channel(of, [&](const Runs<T> channel) {
    const Vec<T> mean = channel.read(of.mean), inverse = channel.read(of.inverse_deviation);
    const Pair<T> sums = sum_grads(of, channel, grad, mean, inverse);
    channel.write(grads.bias, sums.first);
    channel.write(grads.weight, sums.second);
    if (!grads.input) return;
    const Vec<T> scale = inverse * channel.read(of.weight, 1);
    if (of.measures) {
      const Vec<T> share = scale / T(of.outer * of.inner);
      return write_input_grad(of, channel, grad, scale, mean, share * sums.second * inverse,
                              share * sums.first, grads.input);
    }
    channel.each([=](int64_t at, int64_t left) {
      store_up_to(grads.input + at, load_up_to(grad + at, left) * scale, left);
    });
  });
}

// Batch norm with the channels innermost goes along the rows, with one channel in each lane. The
// functions passed to the next two get an offset, its channel, and the channels left from there.
template <class T, class Term>
void sum_columns(const Normalization<T>& of, T* first, T* second, const Term& term) {
  constexpr int64_t together = 8;
  const int64_t n = of.channels, width = round_up(n, 64 / sizeof(T));
  const int64_t slices = smaller(256, 1 + of.outer / 128);
  Scratch<T> partial(slices * 2 * width);
  parallel_for(slices, divide_up(elements_per_thread, 128 * n + 1),
               [&](int64_t begin, int64_t end) {
                 for (int64_t slice = begin; slice < end; ++slice) {
                   T* sums = partial + slice * 2 * width;
                   std::memset(sums, 0, 2 * width * sizeof(T));
                   const int64_t last = (slice + 1) * of.outer / slices;
                   for (int64_t row = slice * of.outer / slices; row < last; row += together) {
                     for (int64_t c = 0; c < n; c += lanes<T>) {
                       Pair<T> sum;
                       for (int64_t i = row; i < smaller(row + together, last); ++i)
                         sum += term(i * n + c, c, n - c);
                       store(sums + c, load(sums + c) + sum.first);
                       store(sums + width + c, load(sums + width + c) + sum.second);
                     }
                   }
                 }
               });
  sum_rows<T>(slices, n, 2 * width, partial, first);
  sum_rows<T>(slices, n, 2 * width, partial + width, second);
}

template <class T, class Value>
void fill_rows(const Normalization<T>& of, T* out, const Value& value) {
  const int64_t n = of.channels;
  parallel_for(of.outer, divide_up(elements_per_thread, n + 1), [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t c = 0; c < n; c += lanes<T>)
        store_up_to(out + i * n + c, value(i * n + c, c, n - c), n - c);
    }
  });
}

template <class T>
auto centred_columns(const Normalization<T>& of) {
  return [input = of.input, mean = of.mean](int64_t at, int64_t c, int64_t left) {
    return load_up_to(input + at, left) - load_up_to(mean + c, left);
  };
}

template <class T>
void batch_norm_of_rows(const Normalization<T>& of, double eps, T* out) {
  const auto centred = centred_columns(of);
  Scratch<T> scale(of.channels), errors(of.channels);
  if (of.measures) std::memset(of.mean, 0, of.channels * sizeof(T));
  // The first pass finds the mean roughly, and the second corrects it and finds the variance.
  for (int pass = 0; of.measures && pass < 2; ++pass) {
    sum_columns<T>(of, errors, of.variance, [=](int64_t at, int64_t c, int64_t left) {
      const Vec<T> x = centred(at, c, left);
      return Pair<T>{x, x * x};
    });
    for (int64_t c = 0; c < of.channels; ++c) {
      const T error = errors[c] / of.outer, variance = of.variance[c] / of.outer - error * error;
      of.mean[c] += error;
      of.variance[c] = variance < 0 ? 0 : variance;
      of.inverse_deviation[c] = 1 / __builtin_sqrt(of.variance[c] + eps);
    }
  }
  for (int64_t c = 0; c < of.channels; ++c)
    scale[c] = of.inverse_deviation[c] * (of.weight ? of.weight[c] : 1);
  fill_rows(of, out, [=, scale = +scale, bias = of.bias](int64_t at, int64_t c, int64_t left) {
    return fma(centred(at, c, left), load_up_to(scale + c, left),
               bias ? load_up_to(bias + c, left) : Vec<T>{});
  });
}

template <class T>
void batch_norm_of_rows_backward(const Normalization<T>& of, const T* grad,
                                 NormalizationGrads<T> grads) {
  const auto centred = centred_columns(of);
  Scratch<T> factors(3 * of.channels);
  T *scale = factors, *offset = scale + of.channels, *slope = offset + of.channels;
  sum_columns(of, offset, slope, [=](int64_t at, int64_t c, int64_t left) {
    const Vec<T> g = load_up_to(grad + at, left);
    return Pair<T>{g, g * centred(at, c, left)};
  });
  for (int64_t c = 0; c < of.channels; ++c) {
    const T inverse = of.inverse_deviation[c];
    if (grads.bias) grads.bias[c] = offset[c];
    if (grads.weight) grads.weight[c] = slope[c] * inverse;
    scale[c] = inverse * (of.weight ? of.weight[c] : 1);
    offset[c] /= of.outer;
    slope[c] *= inverse * inverse / of.outer;
  }
  if (!grads.input) return;
  fill_rows(of, grads.input, [=, measures = of.measures](int64_t at, int64_t c, int64_t left) {
    Vec<T> g = load_up_to(grad + at, left);
    if (measures)
      g -= fma(centred(at, c, left), load_up_to(slope + c, left), load_up_to(offset + c, left));
    return g * load_up_to(scale + c, left);
  });
}

// Calls visit(group, channel), where channel(c) is the group's channel c, and c < `size`.
template <class T, class Visit>
void for_each_group(const Normalization<T>& of, const Visit& visit) {
  const int64_t size = of.channels / of.groups, length = size * of.inner;
  const int64_t grain = divide_up(elements_per_thread, length + 1);
  parallel_for(of.outer * of.groups, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      visit(Runs<T>{i * length, 1, 0, length, i}, size,
            [&, first = i % of.groups * size](int64_t c) {
              return Runs<T>{i * length + c * of.inner, 1, 0, of.inner, first + c};
            });
    }
  });
}

template <class T>
void group_norm(const Normalization<T>& of, double eps, T* out) {
  for_each_group(of, [&](const Runs<T> group, int64_t size, auto channel) {
    measure<T>(of, group, group.length, eps);
    const Vec<T> mean = group.read(of.mean), inverse = group.read(of.inverse_deviation);
    for (int64_t c = 0; c < size; ++c) apply(of, channel(c), mean, inverse, out);
  });
}

template <class T>
void group_norm_backward(const Normalization<T>& of, const T* grad, NormalizationGrads<T> grads) {
  Scratch<T> weight_grads(of.outer * of.channels), bias_grads(of.outer * of.channels);
  for_each_group(of, [&](const Runs<T> group, int64_t size, auto channel) {
    const Vec<T> mean = group.read(of.mean), inverse = group.read(of.inverse_deviation);
    Pair<T> total;
    for (int64_t c = 0; c < size; ++c) {
      const Pair<T> sums = sum_grads(of, channel(c), grad, mean, inverse);
      bias_grads[group.index * size + c] = sums.first[0];
      weight_grads[group.index * size + c] = sums.second[0];
      const Vec<T> share = channel(c).read(of.weight, 1) * inverse / T(group.length);
      total += {share * sums.first, share * sums.second};
    }
    for (int64_t c = 0; grads.input && c < size; ++c) {
      write_input_grad(of, channel(c), grad, inverse * channel(c).read(of.weight, 1), mean,
                       total.second * inverse, total.first, grads.input);
    }
  });
  sum_rows<T>(of.outer, of.channels, of.channels, weight_grads, grads.weight);
  sum_rows<T>(of.outer, of.channels, of.channels, bias_grads, grads.bias);
}

template <class T>
void layer_norm(const Normalization<T>& of, double eps, T* out) {
  const int64_t grain = divide_up(elements_per_thread, of.channels + 1);
  parallel_for(of.outer, grain, [&](int64_t begin, int64_t end) {
    // A row's statistics end in a slow square root: measuring several first lets those overlap.
    const int64_t together = divide_up(2048, of.channels + 1);
    for (int64_t first = begin; first < end; first += together) {
      const int64_t last = smaller(first + together, end);
      for (int64_t i = first; i < last; ++i) measure<T>(of, row_of(of, i), of.channels, eps);
      for (int64_t i = first; i < last; ++i) {
        const Runs<T> row = row_of(of, i);
        const Vec<T> mean = row.read(of.mean), inverse = row.read(of.inverse_deviation);
        row.each([=](int64_t at, int64_t left) {
          Vec<T> value = (load_up_to(of.input + at, left) - mean) * inverse;
          if (of.weight) value *= load_up_to(of.weight + at - row.start, left);
          if (of.bias) value += load_up_to(of.bias + at - row.start, left);
          store_up_to(out + at, value, left);
        });
      }
    }
  });
}

template <class T>
void layer_norm_backward(const Normalization<T>& of, const T* grad, NormalizationGrads<T> grads) {
  // Each slice of the rows sums its own gradients of the weight and the bias.
  const int64_t width = round_up(of.channels, 64 / sizeof(T));
  const int64_t slices = smaller(thread_count(), 1 + of.outer * of.channels / elements_per_thread);
  const bool is_affine = grads.weight || grads.bias;
  Scratch<T> partial(is_affine ? slices * 2 * width : 0);
  parallel_for(slices, 1, [&](int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      T* const sums_of_slice = is_affine ? partial + slice * 2 * width : nullptr;
      if (is_affine) std::memset(sums_of_slice, 0, 2 * width * sizeof(T));
      for (int64_t i = slice * of.outer / slices; i < (slice + 1) * of.outer / slices; ++i) {
        const Runs<T> row = row_of(of, i);
        const Vec<T> mean = row.read(of.mean), inverse = row.read(of.inverse_deviation);
        const auto normalized = [=](int64_t at, int64_t left) {
          return (load_up_to(of.input + at, left) - mean) * inverse;
        };
        const auto weighted = [=](int64_t at, int64_t left) {
          const Vec<T> g = load_up_to(grad + at, left);
          return of.weight ? g * load_up_to(of.weight + at - row.start, left) : g;
        };
        const Pair<T> sums = row.sums([=](int64_t at, int64_t left) {
          const Vec<T> g = weighted(at, left);
          return Pair<T>{g, g * normalized(at, left)};
        });
        const Vec<T> mean_grad = sums.first / T(of.channels), slope = sums.second / T(of.channels);
        row.each([=](int64_t at, int64_t left) {
          const Vec<T> x = normalized(at, left), g = load_up_to(grad + at, left);
          const Vec<T> result = (weighted(at, left) - fma(x, slope, mean_grad)) * inverse;
          if (grads.input) store_up_to(grads.input + at, result, left);
          if (!sums_of_slice) return;
          T* sum = sums_of_slice + at - row.start;
          store(sum, fma(g, x, load(sum)));
          store(sum + width, g + load(sum + width));
        });
      }
    }
  });
  sum_rows<T>(slices, of.channels, 2 * width, partial, grads.weight);
  sum_rows<T>(slices, of.channels, 2 * width, partial + width, grads.bias);
}

}  // namespace

template <class T>
void normalize(Norm norm, const Normalization<T>& of, double eps, T* out) {
  if (norm == Norm::batch) (of.inner == 1 ? batch_norm_of_rows<T> : batch_norm<T>)(of, eps, out);
  if (norm == Norm::layer) layer_norm(of, eps, out);
  if (norm == Norm::group) group_norm(of, eps, out);
}

template <class T>
void normalize_backward(Norm norm, const Normalization<T>& of, const T* grad,
                        NormalizationGrads<T> grads) {
  if (norm == Norm::batch) {
    (of.inner == 1 ? batch_norm_of_rows_backward<T> : batch_norm_backward<T>)(of, grad, grads);
  }
  if (norm == Norm::layer) layer_norm_backward(of, grad, grads);
  if (norm == Norm::group) group_norm_backward(of, grad, grads);
}

template void normalize(Norm, const Normalization<float>&, double, float*);
template void normalize(Norm, const Normalization<double>&, double, double*);
template void normalize_backward(Norm, const Normalization<float>&, const float*,
                                 NormalizationGrads<float>);
template void normalize_backward(Norm, const Normalization<double>&, const double*,
                                 NormalizationGrads<double>);

}  // namespace backlit::BACKLIT_LEVEL
