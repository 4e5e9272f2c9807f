// AccumulateGrad: the node that adds gradients into a leaf's `.grad`.
#pragma once

#include "autograd/node.h"

namespace backlit {

NodeRef accumulator_of(Tensor& leaf);
void accumulate_into_leaf(Tensor& leaf, TensorRef grad);

// Notes that the backward pass now running has added to the tensor's `.grad`.
void note_fill(Tensor& tensor, bool afresh);

}  // namespace backlit
