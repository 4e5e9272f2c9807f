// What generated rules need in order to run a derivative as one fused loop.
#pragma once

#include "dispatch/registry.h"
#include "kernels/pointwise.h"

namespace backlit {

// An operator named as in "tanh:input", whose operands are the rule's parameters.
const Operator& fused_operator(const char* name, const Formula& formula, int arity);

// Null if the rule must run operator by operator, so that it can be recorded or intercepted.
Ref try_fused(const Operator& op, PyObject* const* values);

}  // namespace backlit
