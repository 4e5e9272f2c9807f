// Running sums along a dimension, from its start or from its end.
#include <vector>

#include "operators/reduction.h"

namespace backlit {
namespace {

// `Total` is double for floats, so that long lines do not drift, and unsigned for integers.
template <class T, class Total>
void running_sums(const T* in, T* out, const Lines lines, bool from_end) {
  std::vector<Total> totals(lines.inner == 1 ? 0 : lines.width);
  const int64_t step = from_end ? -lines.inner : lines.inner;
  for (int64_t o = 0; o < lines.outer; ++o) {
    int64_t at = (o * lines.length + (from_end ? lines.length - 1 : 0)) * lines.inner;
    if (lines.inner == 1) {
      Total total = 0;
      for (int64_t i = 0; i < lines.length; ++i, at += step) out[at] = total += in[at];
      continue;
    }
    std::fill(totals.begin(), totals.end(), 0);
    for (int64_t i = 0; i < lines.length; ++i, at += step)
      for (int64_t j = 0; j < lines.width; ++j) out[at + j] = totals[j] += in[at + j];
  }
}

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
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const T* from = input->data<T>();
    T* to = sums->data<T>();
    WithoutGil released(lines.size());
    parallel_lines(lines, kStreamingGrain / 4, [&](const Lines& part, LinesOffset at) {
      running_sums<T, Total>(from + at.element, to + at.element, part, kFromEnd);
    });
  };
  dtype == DType::int64 ? run(int64_t{}) : with_float_type(real_type(dtype), run);
  sums.finish();
}

const RegisterKernel kernels[] = {
    {"cumsum", {allocate_cumsum, compute_cumsum<false>}},
    {"cumsum_from_end", {allocate_cumsum, compute_cumsum<true>}},
};

}  // namespace
}  // namespace backlit
