#include "autograd/plan.h"

namespace backlit {

size_t Plan::position(const Node* node) const {
  const size_t mask = table_.size() - 1;
  size_t at = (reinterpret_cast<uintptr_t>(node) * 0x9E3779B97F4A7C15 >> 32) & mask;
  while (table_[at] != Task::kNone && tasks[table_[at]].node != node) at = (at + 1) & mask;
  return at;
}

uint32_t Plan::add(Node* node) {
  if (2 * tasks.size() >= table_.size()) {
    table_.assign(8 * table_.size(), Task::kNone);
    tasks.reserve(table_.size() / 2);
    for (uint32_t i = 0; i < tasks.size(); ++i) table_[position(tasks[i].node)] = i;
  }
  uint32_t& index = table_[position(node)];
  if (index == Task::kNone) {
    index = tasks.size();
    tasks.push_back({.node = node});
  }
  return index;
}

Plan::Plan(std::span<const Edge> roots, std::span<const Edge> inputs, bool accumulate) {
  // No node shallower than every input can lead to one.
  uint64_t shallowest = inputs.empty() ? 0 : UINT64_MAX;
  for (const Edge& input : inputs)
    if (input.node) shallowest = std::min(shallowest, input.node->depth);

  tasks.reserve(table_.size() / 2);
  for (const Edge& root : roots) add(root.node);
  uint32_t buffer_count = 0;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const Node& node = *tasks[i].node;
    tasks[i].first_target = targets.size();
    tasks[i].first_buffer = buffer_count;
    buffer_count += node.outputs.size();
    for (const Edge& edge : node.edges) {
      const bool follow = edge.node && edge.node->depth >= shallowest;
      targets.push_back(follow ? add(edge.node) : Task::kNone);
      if (follow) ++tasks[targets.back()].waiting;
    }
  }
  buffers.resize(buffer_count);
  if (!inputs.empty()) keep_paths_to(inputs, accumulate);
}

void Plan::keep_paths_to(std::span<const Edge> inputs, bool accumulate) {
  for (const Edge& input : inputs)
    if (const uint32_t index = find(input.node); index != Task::kNone)
      tasks[index].asked_for = true;

  // Shallow nodes first, so that all that a node leads to is settled before it.
  std::vector<std::pair<uint64_t, uint32_t>> order;
  order.reserve(tasks.size());
  for (uint32_t i = 0; i < tasks.size(); ++i) order.emplace_back(tasks[i].node->depth, i);
  std::ranges::sort(order);
  for (const auto& [depth, index] : order) {
    Task& task = tasks[index];
    task.runs = accumulate && task.asked_for;
    for (uint32_t& target :
         std::span(targets).subspan(task.first_target, task.node->edges.size())) {
      if (target != Task::kNone && !tasks[target].wants_gradients()) target = Task::kNone;
      task.runs |= target != Task::kNone;
    }
  }
}

}  // namespace backlit
