#include "operators/layout.h"

#include "operators/prelude.h"

namespace backlit {

TensorRef with_layout(const Tensor& source, Dims shape, Dims strides, int64_t offset) {
  TensorRef view = blank_tensor();
  view->storage = source.storage;
  view->version = source.version;
  view->dtype = source.dtype;
  view->inference = source.inference;
  view->shape = std::move(shape);
  view->strides = std::move(strides);
  view->offset = offset;
  view->layout_changed();
  return view;
}

void check_within_storage(const Tensor& tensor) {
  if (tensor.offset < 0) fail("Tensor: invalid storage offset ", tensor.offset);
  for (int64_t stride : tensor.strides)
    if (stride < 0) fail("Negative strides are not supported, got strides: ", tensor.strides);
  const int64_t span = span_of(tensor.shape, tensor.strides), size = item_size(tensor.dtype);
  if (span && span > tensor.storage->bytes / size - tensor.offset)
    fail("setStorage: sizes ", tensor.shape, ", strides ", tensor.strides, ", storage offset ",
         tensor.offset, " and itemsize ", size, " are out of bounds for storage of size ",
         tensor.storage->bytes);
}

Dims infer_shape(Dims size, int64_t numel) {
  int64_t known = 1;
  int64_t* unknown = nullptr;
  bool valid = true;
  for (int64_t& length : size) {
    if (length < -1) fail("invalid shape dimension ", length, " in ", size);
    if (length == -1 && unknown) fail("only one dimension can be inferred, but got ", size);
    if (length == -1) {
      unknown = &length;
    } else {
      valid &= !__builtin_mul_overflow(known, length, &known);
    }
  }
  if (valid && unknown && known == 0 && numel == 0)
    fail("cannot reshape tensor of 0 elements into shape ", size,
         " because the unspecified dimension size -1 can be any value and is ambiguous");
  if (!valid || (unknown ? known == 0 || numel % known : known != numel))
    fail("shape '", size, "' is invalid for input of size ", numel);
  if (unknown) *unknown = numel / known;
  checked_numel(size);
  return size;
}

bool find_view_strides(const Tensor& tensor, const Dims& shape, Dims& strides) {
  if (tensor.ndim() == 0 || tensor.numel == 0) {
    strides = shape == tensor.shape ? tensor.strides : contiguous_strides(shape);
    return true;
  }
  // Each run of old dimensions that is evenly spaced must be covered by whole new dimensions.
  strides = shape;
  int next = shape.size() - 1;
  for (int dim = tensor.ndim() - 1; dim >= 0;) {
    const int64_t step = tensor.strides[dim];
    int64_t run = tensor.shape[dim--], covered = 1;
    for (; dim >= 0 && (tensor.shape[dim] == 1 || tensor.strides[dim] == run * step); --dim)
      run *= tensor.shape[dim];
    for (; next >= 0 && (covered < run || shape[next] == 1); --next) {
      strides[next] = covered * step;
      covered *= shape[next];
    }
    if (covered != run) return false;
  }
  return next < 0;
}

void check_writable(const Tensor& target) {
  if (target.contiguous) return;
  for (int dim = 0; dim < target.ndim(); ++dim)
    if (target.strides[dim] == 0 && target.shape[dim] > 1)
      fail(
          "unsupported operation: more than one element of the written-to tensor refers to a "
          "single memory location, as after expand(). clone() it first.");
}

void check_no_partial_overlap(const Tensor& target, const Tensor& source) {
  if (target.storage != source.storage || !target.numel || !source.numel || !target.is_dense() ||
      !source.is_dense())
    return;
  const auto start = [](const Tensor& t) { return t.offset * item_size(t.dtype); };
  const auto end = [](const Tensor& t) { return (t.offset + t.numel) * item_size(t.dtype); };
  const bool same = start(target) == start(source) && end(target) == end(source) &&
                    target.strides == source.strides;
  if (!same && start(target) < end(source) && start(source) < end(target))
    fail(
        "unsupported operation: some elements of the input tensor and the written-to tensor "
        "refer to a single memory location. clone() the input first.");
}

}  // namespace backlit
