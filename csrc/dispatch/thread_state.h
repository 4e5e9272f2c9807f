// The modes that each thread has to itself.
#pragma once

#include "support/ref.h"

namespace backlit {

struct ThreadState {
  bool grad_enabled = true;
  bool inference_mode = false;
  bool in_backward = false;
  bool keeps_gil = false;  // During an update that other threads must not interleave with.
  // The rest are borrowed from the thread's Python dictionary, or from a caller's frame.
  PyObject* interceptors = nullptr;  // The pair (handler, rest), where rest is a pair or None.
  PyObject* supervisor = nullptr;    // Runs each node in the engine's place.
  PyObject* pack = nullptr;          // Turns a saved tensor into a function that gives it back.
  PyObject* module = nullptr;        // A weak reference to the nn.Module being called.
  bool overrides_enabled = true;     // Whether __torch_function__ is honoured.
};

extern constinit thread_local ThreadState thread_state;

class NoGrad : Scoped<bool> {
 public:
  NoGrad() : Scoped(thread_state.grad_enabled, false) {}
};

}  // namespace backlit
