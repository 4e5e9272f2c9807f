// The squared error between two tensors.
#include "kernels/squared_error.h"
#include "operators/loss.h"

namespace backlit {
namespace {

Dims common_shape(const Tensor& input, const Tensor& target) {
  Dims shape = input.shape;
  if (!(shape == target.shape)) broadcast_into(shape, target.shape);
  return shape;
}

// Memory for one error per element. It keeps the layout of an input that is not broadcast.
TensorRef empty_errors(const Tensor& input, const Tensor& target, DType dtype) {
  if (input.shape == target.shape) return empty_like(input, dtype, input.device());
  return empty(common_shape(input, target), dtype, input.device());
}

// An operand whose memory has its elements in the order of the dense `model`'s.
TensorRef laid_out_as(Tensor& operand, const Tensor& model, DType dtype) {
  if (operand.dtype == dtype && operand.shape == model.shape && operand.strides == model.strides)
    return &operand;
  TensorRef copy = empty_like(model, dtype, nullptr);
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
  Tensor &first = args.tensor(0), &second = args.tensor(1);
  const bool each = reduction == LossReduction::none;
  TensorRef model = each ? &out : &first;
  if (!each && !(first.is_dense() && first.shape == second.shape))
    model = empty_errors(first, second, dtype);
  const TensorRef input = laid_out_as(first, *model, dtype);
  const TensorRef target = laid_out_as(second, *model, dtype);
  const TensorRef losses = dtype == out.dtype ? TensorRef(&out) : empty_like(out, dtype, nullptr);
  with_float_type(dtype, [&]<class T>(T) {
    const T *a = input->data<T>(), *b = target->data<T>();
    const int64_t count = model->numel;
    WithoutGil released(count);
    if (each) return squared_errors(a, b, losses->data<T>(), count);
    const T total = total_squared_error(a, b, count);
    *losses->data<T>() = reduction == LossReduction::mean ? total / count : total;
  });
  if (dtype != out.dtype) copy_values(out, *losses);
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
