// Matrix products of float and double, on any strides.
#pragma once

#include <cstdint>

#include "kernels/levels.h"

namespace backlit {

// Where the elements of a matrix, or of a batch of them, lie. Strides count elements.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row_stride = 0, column_stride = 1, batch_stride = 0;

  [[gnu::always_inline]] T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  // The part from this element on. An absent matrix stays absent.
  [[gnu::always_inline]] Matrix from(int64_t row, int64_t column, int64_t item = 0) const {
    if (!data) return *this;
    return {&(*this)(row, column) + item * batch_stride, row_stride, column_stride, batch_stride};
  }
  [[gnu::always_inline]] Matrix transposed() const {
    return {data, column_stride, row_stride, batch_stride};
  }
  [[gnu::always_inline]] operator Matrix<const T>() const {
    return {data, row_stride, column_stride, batch_stride};
  }
};

// out (m x n) = alpha * a (m x k) @ b (k x n) + beta * addend, for each item of the batch. The
// addend may be absent, may be `out` itself, and is a bias when one of its strides is 0.
template <class T>
struct Product {
  int64_t m, n, k;
  Matrix<const T> a, b;
  Matrix<T> out;
  Matrix<const T> addend = {};
  T alpha = 1, beta = 1;
  int64_t batch = 1;
};

BACKLIT_PER_LEVEL(template <class T> void multiply(Product<T> product);)

}  // namespace backlit
