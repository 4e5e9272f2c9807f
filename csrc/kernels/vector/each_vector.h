// The loop over an array, one vector at a time.
#pragma once

#include "kernels/vector/simd.h"

namespace backlit::BACKLIT_LEVEL {

// Calls body(i, n) for the n elements from i on. It is compiled twice, and for whole vectors n
// is a constant, so load_up_to and store_up_to cost no branch there.
template <class T, class Body>
[[gnu::flatten]] inline void each_vector(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) body(i, lanes<T>);
  if (i < count) body(i, (count - i) & (lanes<T> - 1));
}

}  // namespace backlit::BACKLIT_LEVEL
