// Runs a pointwise loop over operands of any layout and dtype.
#pragma once

#include "kernels/loop.h"
#include "kernels/tiles.h"

namespace backlit {

// The built forms of one expression. A loop is null for a category that it does not accept.
struct Formula {
  // As `result` in `_table.entry.Entry`.
  enum class Result : uint8_t { same, to_float, first, boolean, real, float_real };

  Result result;
  bool contiguous;  // Its result is, whatever the layout of its operands.
  unsigned masks;   // A bit for each operand that is read as a bool.
  Loop boolean, integer, complex;
  const Loop* (*real)();  // For float32 and float64, at the level in use.
};

// Fills kRepeatBytes with the element at its start.
inline void repeat_element(char* bytes, int64_t size) {
  uint64_t words[2];
  std::memcpy(words, bytes, sizeof words);
  if (size == 1) words[0] = uint64_t{static_cast<uint8_t>(bytes[0])} * 0x0101010101010101;
  if (size == 4) words[0] = uint64_t{static_cast<uint32_t>(words[0])} * 0x100000001;
  if (size < 16) words[1] = words[0];
  for (int at = 0; at < kRepeatBytes; at += sizeof words)
    std::memcpy(bytes + at, words, sizeof words);
}

// `types` are those in which the loop writes the first operand and reads the others.
void run_pointwise(Loop loop, const Dims& shape, std::span<const Strided> operands,
                   const DType* types);

}  // namespace backlit
