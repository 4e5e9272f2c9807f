// The squared error between two tensors.
#include "operators/loss.h"
#include "operators/reduction.h"

namespace backlit {
namespace {

Dims common_shape(const Tensor& input, const Tensor& target) {
  Dims shape = input.shape;
  if (!(shape == target.shape)) broadcast_into(shape, target.shape);
  return shape;
}

// Memory for one error per element, laid out as a pointwise operator would lay it out.
TensorRef empty_errors(const Tensor& input, const Tensor& target, DType dtype) {
  if (input.shape == target.shape) return empty_like(input, dtype, input.device());
  return empty(common_shape(input, target), dtype, input.device());
}

TensorRef laid_out_as(Tensor& operand, const Tensor& model) {
  if (operand.dtype == model.dtype && operand.shape == model.shape &&
      operand.strides == model.strides)
    return &operand;
  TensorRef copy = empty_like(model);
  copy_values(*copy, operand);
  return copy;
}

// mse_loss(input, target, reduction)
Ref allocate_loss(const Operator&, Args args) {
  const Tensor &input = args.tensor(0), &target = args.tensor(1);
  const DType dtype = promote_types(input.dtype, target.dtype);
  if (!is_floating(dtype))
    fail_as(PyExc_NotImplementedError, "mse_loss is not implemented for '", dtype, "' tensors");
  if (loss_reduction(args.integer(2)) == LossReduction::none)
    return empty_errors(input, target, dtype);
  common_shape(input, target);
  return empty({}, dtype, input.device());
}

void compute_loss(const Operator&, Args args, PyObject* result) {
  Tensor& out = as_tensor(result);
  const LossReduction reduction = loss_reduction(args.integer(2));
  const DType dtype = compute_type(out.dtype);
  const bool direct = reduction == LossReduction::none && dtype == out.dtype;
  const TensorRef errors =
      direct ? TensorRef(&out) : empty_errors(args.tensor(0), args.tensor(1), dtype);
  const TensorRef input = laid_out_as(args.tensor(0), *errors);
  const TensorRef target = laid_out_as(args.tensor(1), *errors);
  with_float_type(dtype, [&]<class T>(T) {
    const T *a = input->data<T>(), *b = target->data<T>();
    T* error = errors->data<T>();
    const int64_t count = errors->numel;
    T total = 0;
    {
      WithoutGil released(count);
      parallel_for(count, kStreamingGrain / 2, [=](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) error[i] = (a[i] - b[i]) * (a[i] - b[i]);
      });
      if (reduction != LossReduction::none) reduce(Fold::sum, error, &total, {.length = count});
    }
    if (reduction == LossReduction::none) return unstage(*errors, out);
    Staged loss(out, dtype);
    *loss->data<T>() = reduction == LossReduction::mean ? total / count : total;
    loss.finish();
  });
}

// _mse_loss_backward(cotangent, input, target, reduction): the gradient of `input`.
Ref backward(const Operator&, Args args) {
  const TensorRef difference = call<"sub">(args[1], args[2]);
  const bool mean = loss_reduction(args.integer(3)) == LossReduction::mean;
  return call<"mul">(difference, call<"mul">(args[0], mean ? 2.0 / difference->numel : 2.0));
}

const RegisterKernel kernels[] = {
    {"mse_loss", {allocate_loss, compute_loss}},
    {"_mse_loss_backward", {backward}},
};

}  // namespace
}  // namespace backlit
