// The node of a table operator: recording it, and running its rules.
#pragma once

#include "autograd/node.h"

namespace backlit {

// A node with its edges and saved arguments. For an in-place operator, call it before the edit.
NodeRef begin_node(const Operator& op, Args args);

// Makes the node the history of the results, and saves those that its rules name.
void finish_node(Node& node, PyObject* result);

Gradients apply_rules(Node& node, Gradients& grads, const Needed& needed);

// Adds the gradient of the node's one input into `buffer`, by the operator's `accumulate` rule.
void accumulate_by_rule(Node& node, Tensor& buffer, Tensor& grad);

// Shows the nodes that a composite made, from `first_sequence` on, as one under its name.
void present_as_one_node(const Operator& op, Args args, PyObject* result, uint64_t first_sequence);

}  // namespace backlit
