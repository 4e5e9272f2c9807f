// The second half of an operator: run at once, deferred, or recorded as well.
#pragma once

#include "dispatch/operator.h"
#include "dispatch/thread_state.h"

namespace backlit {

// How many compiled calls are under way, on all threads.
extern int compiled_calls;

inline void launch(const Operator& op, Args args, PyObject* out, bool off_host) {
  if (!off_host) return op.kernel.compute(op, args, out);
  const NoGrad no_grad;
  const Scoped plain_tensors(thread_state.overrides_enabled, false);
  hook("compute_elsewhere", op, args.to_tuple(), out);
}

// The same, while any thread is inside a compiled call.
void launch_compiled(const Operator& op, Args args, PyObject* out, bool off_host);

// run_in_python(), while this thread records.
Ref record_python_kernel(const Operator& op, Args args);

// Inside it, this thread runs its operators at once and records nothing.
class Eagerly {
  Scoped<bool> defers_{thread_state.defers, false};
  Scoped<Trace*> trace_{thread_state.trace, nullptr};
};

}  // namespace backlit
