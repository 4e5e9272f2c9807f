// Copies between any two layouts and dtypes.
#pragma once

#include "kernels/tiles.h"

namespace backlit {

using Convert = void (*)(const Patch& to, const Patch& from, int64_t rows, int64_t columns);
Convert converter(DType to, DType from);

void move_bytes(char* to, const char* from, int64_t count);

void copy_strided(const Dims& shape, const Strided& to, const Strided& from);

}  // namespace backlit
