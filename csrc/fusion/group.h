// Pointwise operations on large tensors, and the sums of their results, deferred so that they run
// as one pass over memory.
//
// There is at most one deferred group, guarded by the GIL. It runs when something else needs a
// storage that it touches, or when the compiled call ends. A result that nothing holds by then
// never reaches memory: it lives in a block that stays in the cache.
#pragma once

#include <vector>

#include "fusion/step.h"

namespace backlit {

class Trace;

constexpr size_t kMostSteps = 48;

struct Group {
  void run() const;

  int64_t numel = 0;
  Device device = nullptr;
  std::vector<PointwiseStep> steps;
  std::vector<const Operator*> operators;  // One for each step.
  // For each operand of each step: the block that stands for its storage, or -1.
  std::vector<SmallVector<int, 4>> blocks;
  int block_count = 0;
};

// Adds an operation to the deferred group. False if it must run at once.
bool defer(const Operator& op, Args args, Tensor& out);
// The same for a sum or mean of all of one of the group's results.
bool defer_total(const Operator& op, Args args, Tensor& out);

// For the end of a recording, which a group outlives if there was no memory to run it.
void stop_recording_deferred(const Trace& trace);

}  // namespace backlit
