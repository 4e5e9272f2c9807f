// Running sums and products along a dimension, and the slope of prod.
#include "kernels/scans.h"

#include "operators/reduction.h"

namespace backlit {
namespace {

Ref allocate_cumsum(const Operator&, Args args) {
  const Tensor& input = args.tensor(0);
  wrap_dim(args.integer(1), input.ndim());
  const DType dtype = args.dtype(2, accumulated_type(input.dtype));
  if (dtype == DType::boolean)
    fail_as(PyExc_NotImplementedError, "cumsum is not implemented for 'Bool' results");
  return empty(input.shape, dtype, input.device());
}

template <bool kFromEnd>
void compute_cumsum(const Operator&, Args args, PyObject* result) {
  Tensor& out = as_tensor(result);
  const DType dtype = accumulated_type(compute_type(out.dtype));
  const TensorRef input = packed(*rounded_to(args.tensor(0), out.dtype), dtype);
  Lines lines = lines_along(out.shape, wrap_dim(args.integer(1), out.ndim()));
  lines.width = lines.inner <<= is_complex(dtype);
  Staged sums(out, dtype);
  const auto run = [&]<class T>(T) {
    const T* from = input->data<T>();
    T* to = sums->data<T>();
    WithoutGil released(lines.size());
    running_sums(from, to, lines, kFromEnd);
  };
  dtype == DType::int64 ? run(int64_t{}) : with_float_type(real_type(dtype), run);
  sums.finish();
}

// _cumprod(input, dim)
Ref allocate_cumprod(const Operator&, Args args) {
  const Tensor& input = args.tensor(0);
  wrap_dim(args.integer(1), input.ndim());
  if (is_complex(input.dtype)) return nullptr;
  return empty(input.shape, input.dtype, input.device());
}

void compute_cumprod(const Operator&, Args args, PyObject* result) {
  Tensor& out = as_tensor(result);
  const DType dtype = accumulated_type(compute_type(out.dtype));
  const TensorRef input = packed(args.tensor(0), dtype);
  const Lines lines = lines_along(out.shape, wrap_dim(args.integer(1), out.ndim()));
  Staged products(out, dtype);
  const auto run = [&]<class T>(T) {
    const T* from = input->data<T>();
    T* to = products->data<T>();
    WithoutGil released(lines.size());
    running_products(from, to, lines);
  };
  dtype == DType::int64 ? run(int64_t{}) : with_float_type(dtype, run);
  products.finish();
}

// _product_of_others(input, dim)
Ref allocate_others(const Operator&, Args args) {
  const Tensor& input = args.tensor(0);
  wrap_dim(args.integer(1), input.ndim());
  if (input.dtype != DType::float32 && input.dtype != DType::float64) return nullptr;
  return empty(input.shape, input.dtype, input.device());
}

void compute_others(const Operator&, Args args, PyObject* result) {
  Tensor& out = as_tensor(result);
  const TensorRef input = packed(args.tensor(0), out.dtype);
  const Lines lines = lines_along(out.shape, wrap_dim(args.integer(1), out.ndim()));
  with_float_type(out.dtype, [&]<class T>(T) {
    const T* from = input->data<T>();
    WithoutGil released(lines.size());
    products_of_others(from, out.data<T>(), lines);
  });
}

const RegisterKernel kernels[] = {
    {"product_of_others", {allocate_others, compute_others}},
    {"cumprod", {allocate_cumprod, compute_cumprod}},
    {"cumsum", {allocate_cumsum, compute_cumsum<false>}},
    {"cumsum_from_end", {allocate_cumsum, compute_cumsum<true>}},
};

}  // namespace
}  // namespace backlit
