// Batch norm's share of `normalize` and `normalize_backward`.
#pragma once

#include "kernels/normalization.h"

namespace backlit::BACKLIT_LEVEL {

template <class T>
void normalize_batch(const Normalization<T>& of, double eps, T* out);
template <class T>
void normalize_batch_backward(const Normalization<T>& of, const T* grad,
                              NormalizationGrads<T> grads);

}  // namespace backlit::BACKLIT_LEVEL
