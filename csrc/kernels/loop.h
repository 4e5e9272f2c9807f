// The form of a generated pointwise loop.
#pragma once

#include <cstdint>

namespace backlit {

// Computes `count` contiguous elements into data[0] from data[1], data[2], and so on. Where bit i
// of `repeats` is set, data[i] holds one value, copied to fill kRepeatBytes.
using Loop = void (*)(char* const* data, unsigned repeats, int64_t count);

constexpr int kRepeatBytes = 64;

}  // namespace backlit
