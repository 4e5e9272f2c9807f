// softmax and log_softmax along lines, and their backward passes, for float and double.
#pragma once

#include "kernels/levels.h"
#include "kernels/lines.h"

namespace backlit {

enum class SoftmaxPass { forward, log_forward, backward, log_backward };

// A backward pass takes the forward's result as `in`, and is the only reader of `grad`.
// Single-threaded: share the lines out with parallel_lines and kSoftmaxGrain.
BACKLIT_PER_LEVEL(template <class T> void softmax_lines(SoftmaxPass pass, const T* in,
                                                        const T* grad, T* out, const Lines& lines);)

constexpr int64_t kSoftmaxGrain = kStreamingGrain / 8;

}  // namespace backlit
