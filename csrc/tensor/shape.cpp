#include "tensor/shape.h"

#include <numeric>

#include "support/error.h"

namespace backlit {

void fail_dim_out_of_range(int64_t dim, int ndim) {
  fail_as(PyExc_IndexError, "Dimension out of range (expected to be in range of [", -ndim, ", ",
          ndim - 1, "], but got ", dim, ")");
}

std::bitset<kMaxDims> dim_set(const Dims& dims, int ndim) {
  std::bitset<kMaxDims> set;
  for (int64_t given : dims) {
    const int dim = wrap_dim(given, ndim);
    if (dim >= kMaxDims) fail("a tensor can have at most ", kMaxDims, " dimensions");
    if (set[dim]) fail("dim ", dim, " appears multiple times in the list of dims");
    set[dim] = true;
  }
  return set;
}

int64_t checked_numel(const Dims& shape) {
  if (shape.size() > kMaxDims)
    fail("a tensor can have at most ", kMaxDims, " dimensions, but got ", shape.size());
  // Zeros are left out of the product, so that strides cannot overflow either.
  int64_t product = 1;
  bool is_empty = false;
  for (int64_t size : shape) {
    if (size < 0) fail("Trying to create tensor with negative dimension ", size, ": ", shape);
    if (size == 0) {
      is_empty = true;
    } else if (__builtin_mul_overflow(product, size, &product)) {
      fail("Storage size calculation overflowed with sizes=", shape);
    }
  }
  return is_empty ? 0 : product;
}

int64_t span_of(const Dims& shape, const Dims& strides) {
  if (std::ranges::count(shape, 0)) return 0;
  int64_t span = 1, reach;
  for (int i = 0; i < shape.size(); ++i)
    if (__builtin_mul_overflow(shape[i] - 1, strides[i], &reach) ||
        __builtin_add_overflow(span, reach, &span))
      fail("Storage size calculation overflowed with sizes=", shape, " and strides=", strides);
  return span;
}

void broadcast_into(Dims& shape, const Dims& other) {
  while (shape.size() < other.size()) shape.insert(0, 1);
  for (int i = other.size() - 1, dim = shape.size() - 1; i >= 0; --i, --dim) {
    if (shape[dim] == 1) {
      shape[dim] = other[i];
    } else if (other[i] != 1 && other[i] != shape[dim]) {
      fail("The size of tensor a (", shape[dim], ") must match the size of tensor b (", other[i],
           ") at non-singleton dimension ", dim);
    }
  }
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int added = target.size() - shape.size();
  if (added < 0) return false;
  for (int i = 0; i < shape.size(); ++i)
    if (shape[i] != 1 && shape[i] != target[i + added]) return false;
  return true;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  Dims result(target.size(), 0);
  const int added = target.size() - shape.size();
  for (int i = 0; i < shape.size(); ++i)
    if (shape[i] == target[i + added]) result[i + added] = strides[i];
  return result;
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= std::max<int64_t>(shape[i], 1);
  }
  return strides;
}

Dims dense_strides(const Dims& shape, const Dims* layouts, int count) {
  // Positive if `a` is the outer of two dimensions, and zero if no layout tells.
  const auto compare = [&](int a, int b) {
    for (const Dims* strides = layouts; strides != layouts + count; ++strides) {
      const int64_t first = (*strides)[a], second = (*strides)[b];
      if (first == 0 || second == 0) continue;
      if (first != second) return first > second ? 1 : -1;
      if (shape[a] > shape[b]) return 1;
    }
    return 0;
  };
  Dims order = shape;  // Innermost first.
  std::iota(std::make_reverse_iterator(order.end()), std::make_reverse_iterator(order.begin()), 0);
  for (int placed = 1; placed < order.size(); ++placed) {
    for (int moving = placed, before = placed - 1; before >= 0; --before) {
      const int verdict = compare(order[before], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[before], order[std::exchange(moving, before)]);
    }
  }
  Dims strides = shape;
  int64_t stride = 1;
  for (int64_t dim : order) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

bool is_contiguous(const Dims& shape, const Dims& strides) {
  int64_t expected = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    if (shape[i] != 1 && strides[i] != expected) return std::ranges::count(shape, 0) > 0;
    expected *= shape[i];
  }
  return true;
}

bool is_dense(const Dims& shape, const Dims& strides) {
  int64_t expected = 1;
  for (int left = shape.size() - std::ranges::count(shape, 1); left > 0; --left) {
    int dim = 0;
    while (dim < shape.size() && (shape[dim] <= 1 || strides[dim] != expected)) ++dim;
    if (dim == shape.size()) return std::ranges::count(shape, 0) > 0;
    expected *= shape[dim];
  }
  return true;
}

}  // namespace backlit
