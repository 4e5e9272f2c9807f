// tril and triu.
#include <cstring>

#include "kernels/lines.h"
#include "operators/prelude.h"

namespace backlit {
namespace {

Ref allocate(const Operator& op, Args args) {
  const Tensor& input = args.tensor(0);
  if (input.ndim() < 2)
    fail(op.name, ": input tensor must have at least 2 dimensions, but its shape is ", input.shape);
  return empty(input.shape, input.dtype, input.device());
}

template <bool kLower>
void compute(const Operator&, Args args, PyObject* result) {
  Tensor& out = as_tensor(result);
  if (out.numel == 0) return;
  const Tensor& input = args.tensor(0);
  if (!input.contiguous) copy_values(out, input);
  const char* from = input.contiguous ? input.bytes() : nullptr;
  char* to = out.bytes();
  const int64_t rows = out.shape[out.ndim() - 2], columns = out.shape.back();
  const int64_t size = item_size(out.dtype), width = columns * size;
  const int64_t diagonal = std::clamp(args.integer(1), -rows, columns);
  const WithoutGil released(out.numel);
  parallel_for(out.numel / columns, 1 + kStreamingGrain / columns, [=](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t cut = std::clamp<int64_t>(row % rows + diagonal + kLower, 0, columns) * size;
      const int64_t left = row * width, right = left + cut, kept = kLower ? cut : width - cut;
      if (from) std::memcpy(to + (kLower ? left : right), from + (kLower ? left : right), kept);
      std::memset(to + (kLower ? right : left), 0, width - kept);
    }
  });
}

const RegisterKernel kernels[] = {
    {"tril", {allocate, compute<true>}},
    {"triu", {allocate, compute<false>}},
};

}  // namespace
}  // namespace backlit
