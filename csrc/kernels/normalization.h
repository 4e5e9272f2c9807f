// Batch, layer and group normalisation, and their gradients, on contiguous memory.
#pragma once

#include <cstdint>

#include "kernels/levels.h"

namespace backlit {

// The input is (outer, channels, inner), and the weight and the bias, or null, go by channel. Batch
// norm has a statistic for each channel, layer norm for each row (inner is 1), and group norm for
// each of a row's groups of channels.
template <class T>
struct Normalization {
  int64_t outer, channels, inner, groups;
  const T *input, *weight, *bias;
  T *mean, *inverse_deviation, *variance;  // the last may be null
  // If false, batch norm reads the statistics instead of measuring them: they are constants.
  bool measures;
};

// The gradients that are not wanted are null.
template <class T>
struct NormalizationGrads {
  T *input, *weight, *bias;
};

enum class Norm { batch, layer, group };

BACKLIT_PER_LEVEL(template <class T>
                  void normalize(Norm norm, const Normalization<T>& of, double eps, T* out);
                  template <class T>
                  void normalize_backward(Norm norm, const Normalization<T>& of, const T* grad,
                                          NormalizationGrads<T> grads);)

}  // namespace backlit
