// Arithmetic on shapes and strides.
#pragma once

#include <bitset>

#include "support/small_vector.h"

namespace backlit {

constexpr int kMaxDims = 64;

[[noreturn]] void fail_dim_out_of_range(int64_t dim, int ndim);

// Makes a dimension non-negative. A 0-d tensor accepts 0 and -1.
inline int wrap_dim(int64_t dim, int ndim) {
  const int count = ndim ? ndim : 1;
  if (dim < -count || dim >= count) [[unlikely]]
    fail_dim_out_of_range(dim, count);
  return dim < 0 ? dim + count : dim;
}

// The listed dimensions as a set; raises if one is out of range or repeated.
std::bitset<kMaxDims> dim_set(const Dims& dims, int ndim);

// Raises for a negative size, too many dimensions, or a count that overflows.
int64_t checked_numel(const Dims& shape);

// How many elements of storage a layout reaches, from its first.
int64_t span_of(const Dims& shape, const Dims& strides);

// Grows `shape` to what it and `other` broadcast to, or raises.
void broadcast_into(Dims& shape, const Dims& other);
bool broadcasts_to(const Dims& shape, const Dims& target);

// The strides that read a layout as if it had the larger shape `target`.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

Dims contiguous_strides(const Dims& shape);

// Strides without gaps whose dimensions are ordered as in `layouts`; earlier layouts win.
Dims dense_strides(const Dims& shape, const Dims* layouts, int count);

bool is_contiguous(const Dims& shape, const Dims& strides);

// Whether some order of the dimensions is contiguous.
bool is_dense(const Dims& shape, const Dims& strides);

}  // namespace backlit
