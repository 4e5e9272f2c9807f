// Which nodes a backward pass visits, and how many gradients each waits for.
#pragma once

#include <vector>

#include "autograd/node.h"

namespace backlit {

struct Task {
  static constexpr uint32_t kNone = UINT32_MAX;

  NodeRef node;
  uint32_t waiting = 0;       // Gradients still to come.
  uint32_t first_target = 0;  // In Plan::targets.
  uint32_t first_buffer = 0;  // In Plan::buffers.
  bool runs = true;           // It leads to something that was asked for.
  bool asked_for = false;     // One of its outputs is among the inputs.

  bool wants_gradients() const { return runs || asked_for; }
};

class Plan {
 public:
  // With no `inputs`, every node that the roots lead to runs.
  Plan(std::span<const Edge> roots, std::span<const Edge> inputs, bool accumulate);

  // The task of a node, or kNone.
  uint32_t find(const Node* node) const { return table_[position(node)]; }

  std::vector<Task> tasks;
  std::vector<uint32_t> targets;   // For each edge of each task: the task it leads to, or kNone.
  std::vector<TensorRef> buffers;  // For each output of each task: its gradient so far.

 private:
  size_t position(const Node* node) const;
  uint32_t add(Node* node);
  void keep_paths_to(std::span<const Edge> inputs, bool accumulate);

  // Open addressing, by the node's address. Nodes hold no state of a pass, since passes nest.
  std::vector<uint32_t> table_ = std::vector<uint32_t>(64, Task::kNone);
};

}  // namespace backlit
