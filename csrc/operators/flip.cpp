// flip(input, dims): a copy that reads the input backwards along some dimensions.
#include "kernels/convert.h"
#include "operators/layout.h"
#include "operators/prelude.h"

namespace backlit {
namespace {

Ref allocate(const Operator&, Args args) {
  dim_set(args.dims(1), args.tensor(0).ndim());
  return empty_like(args.tensor(0));
}

void compute(const Operator&, Args args, PyObject* out) {
  const Tensor& input = args.tensor(0);
  if (input.numel == 0) return;
  const auto flipped = dim_set(args.dims(1), input.ndim());
  Strided backwards = strided(input);
  for (int dim = 0; dim < input.ndim(); ++dim) {
    if (!flipped[dim]) continue;
    backwards.data += (input.shape[dim] - 1) * input.strides[dim] * item_size(input.dtype);
    backwards.strides[dim] *= -1;
  }
  const WithoutGil released(input.numel);
  copy_strided(input.shape, strided(as_tensor(out)), backwards);
}

const RegisterKernel kernel("flip", {allocate, compute});

}  // namespace
}  // namespace backlit
