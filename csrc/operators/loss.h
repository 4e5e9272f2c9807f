// How a loss combines its terms.
#pragma once

#include "operators/prelude.h"

namespace backlit {

// Numbered as PyTorch numbers them.
enum class LossReduction { none, mean, sum };

inline LossReduction loss_reduction(int64_t number) {
  if (number < 0 || number > 2)
    fail_as(PyExc_ValueError, "reduction must be 0 (none), 1 (mean) or 2 (sum), not ", number);
  return static_cast<LossReduction>(number);
}

}  // namespace backlit
