// `matmul` and `linear`, which reduce operands of any rank to one of the matrix products.
#include "operators/prelude.h"

namespace backlit {
namespace {

Dims all_but_last(const Dims& shape, int count) {
  return {shape.begin(), shape.end() - std::min(count, shape.size())};
}

// All but the last dimension become rows.
TensorRef as_rows(const Tensor& tensor) {
  return call<"reshape">(tensor,
                         Dims{checked_numel(all_but_last(tensor.shape, 1)), tensor.shape.back()});
}

// Whether to multiply a batch by one matrix or vector as a single tall product. That may take a
// copy, which pays if it spares a gradient of `shared` for each item of the batch.
bool folds(const Tensor& batch, const Tensor& shared, bool shared_is_left) {
  if (shared.requires_grad()) return true;
  if (shared_is_left && shared.ndim() == 2) return false;
  Dims shape = batch.shape, strides = batch.strides;
  if (shared_is_left) shape.erase(shape.size() - 2), strides.erase(strides.size() - 2);
  for (int d = 0; batch.numel && d + 2 < batch.ndim(); ++d)
    if (strides[d] != strides[d + 1] * shape[d + 1]) return false;
  return true;
}

TensorRef multiply_folded(const Tensor& batch, const Tensor& shared) {
  Dims shape = all_but_last(batch.shape, 1);
  if (shared.ndim() == 1) return call<"_unsafe_view">(call<"mv">(as_rows(batch), shared), shape);
  shape.push_back(shared.shape[1]);
  return call<"_unsafe_view">(call<"mm">(as_rows(batch), shared), shape);
}

TensorRef multiply_batches(const Tensor& a, const Tensor& b) {
  Dims shape = all_but_last(a.shape, 2);
  broadcast_into(shape, all_but_last(b.shape, 2));
  const int64_t count = checked_numel(shape);
  const auto as_batch = [&](const Tensor& operand) {
    const int rank = std::min(operand.ndim(), 2);
    Dims expanded = shape, flat{count};
    if (rank == 1 && &operand == &a) expanded.push_back(1), flat.push_back(1);
    expanded.append(operand.shape.end() - rank, operand.shape.end());
    flat.append(operand.shape.end() - rank, operand.shape.end());
    return call<"reshape">(call<"expand">(operand, expanded), flat);
  };
  const TensorRef left = as_batch(a), right = as_batch(b);
  if (a.ndim() > 1) shape.push_back(left->shape[1]);
  if (b.ndim() == 1) {
    const TensorRef product = call<"bmm">(left, call<"unsqueeze">(right, 2));
    return call<"_unsafe_view">(call<"squeeze">(product, -1), shape);
  }
  shape.push_back(b.shape.back());
  return call<"_unsafe_view">(call<"bmm">(left, right), shape);
}

void check_not_scalars(const char* name, const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0)
    fail("both arguments to ", name, " need to be at least 1D, but they are ", a.ndim(), "D and ",
         b.ndim(), "D");
}

TensorRef matmul(const Tensor& a, const Tensor& b) {
  check_not_scalars("matmul", a, b);
  const int left = a.ndim(), right = b.ndim();
  if (left == 2 && right == 2) return call<"mm">(a, b);
  if (left <= 2 && right == 1) return left == 1 ? call<"dot">(a, b) : call<"mv">(a, b);
  if (left == 1 && right == 2)
    return call<"_unsafe_squeeze">(call<"mm">(call<"unsqueeze">(a, 0), b), 0);
  if (right <= 2 && folds(a, b, false)) return multiply_folded(a, b);
  if (left <= 2 && folds(b, a, true)) {
    const TensorRef turned = call<"transpose">(b, -2, -1);
    if (left == 1) return multiply_folded(*turned, a);
    return call<"contiguous">(call<"transpose">(multiply_folded(*turned, *call<"t">(a)), -2, -1));
  }
  if (left == 3 && right == 3 && a.shape[0] != b.shape[0]) {
    if (a.shape[0] == 1 && a.requires_grad()) return matmul(*call<"squeeze">(a, 0), b);
    if (b.shape[0] == 1 && b.requires_grad()) return matmul(a, *call<"squeeze">(b, 0));
  }
  return multiply_batches(a, b);
}

Ref linear(const Operator&, Args args) {
  const Tensor &input = args.tensor(0), *bias = args.optional_tensor(2);
  check_not_scalars("linear", input, args.tensor(1));
  const TensorRef weight = call<"t">(args[1]);
  if (!bias) return matmul(input, *weight);
  if (input.ndim() == 2) return call<"addmm">(bias, input, weight);
  if (!input.contiguous || bias->ndim() != 1 || weight->ndim() != 2)
    return call<"add_">(matmul(input, *weight), bias);
  Dims shape = input.shape;
  shape.back() = weight->shape[1];
  return call<"view">(call<"addmm">(bias, as_rows(input), weight), shape);
}

const RegisterKernel kernels[] = {
    {"matmul",
     {[](const Operator&, Args args) -> Ref { return matmul(args.tensor(0), args.tensor(1)); }}},
    {"linear", {linear}},
};

}  // namespace
}  // namespace backlit
