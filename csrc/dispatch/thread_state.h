// The modes that each thread has to itself.
#pragma once

#include "support/ref.h"

namespace backlit {

class Trace;

struct ThreadState {
  bool grad_enabled = true;
  bool inference_mode = false;
  bool in_backward = false;
  bool forward_mode = false;      // Results may be about to get tangents.
  bool overrides_enabled = true;  // Whether __torch_function__ is honoured.
  bool keeps_gil = false;         // During an update that other threads must not interleave with.
  bool defers = false;            // Inside a compiled function.
  Trace* trace = nullptr;         // Records this call, for replay.
  // These three are owned. Whoever sets one puts the earlier value back.
  PyObject* interceptors = nullptr;  // The pair (handler, rest), where rest is a pair or None.
  PyObject* supervisor = nullptr;    // Runs each node in the engine's place.
  PyObject* pack = nullptr;          // Turns a saved tensor into a function that gives it back.
  PyObject* module = nullptr;        // A borrowed weak reference to the nn.Module being called.
};

extern constinit thread_local ThreadState thread_state;

class NoGrad : Scoped<bool> {
 public:
  NoGrad() : Scoped(thread_state.grad_enabled, false) {}
};

}  // namespace backlit
