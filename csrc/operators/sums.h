// Tells a fused group which operators add up their input.
#pragma once

#include "dispatch/operator.h"

namespace backlit {

bool is_sum(const Operator& op);
bool is_mean(const Operator& op);

}  // namespace backlit
