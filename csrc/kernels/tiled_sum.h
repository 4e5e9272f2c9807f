// The sum of an array that is strided or of another dtype, without a copy of all of it.
#pragma once

#include "kernels/tiles.h"

namespace backlit {

// `dtype` is float32 or float64: what the elements are converted to. There must be a dimension.
double sum_in_tiles(const Dims& shape, const Strided& input, DType dtype);

}  // namespace backlit
