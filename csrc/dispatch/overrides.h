// Which calls go to a __torch_function__: those on overriding classes, and all inside a mode.
#pragma once

#include "dispatch/thread_state.h"

namespace backlit {

// Spares programs that use no TorchFunctionMode the look at their thread's count.
inline bool modes_were_used = false;
inline constinit thread_local int active_modes = 0;

inline bool in_override_mode() {
  return modes_were_used && active_modes && thread_state.overrides_enabled;
}

// Calls a hook with the function and the call's arguments, as a tuple and a dict.
Ref hand_over(const char* name, const PyObject& function, PyObject* const* args, int count,
              PyObject* keywords);

}  // namespace backlit
