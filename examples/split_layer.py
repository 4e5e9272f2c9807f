"""One hidden layer, split over the ranks of a job, in one graph that spans them.

    python -m backlit.distributed.run --nproc-per-node 2 examples/split_layer.py

Each rank holds some of the hidden units. It computes their share of the output, and a
differentiable `all_reduce` adds the shares up. The whole layer is kept here only to compare.
"""

import backlit
import backlit.distributed as dist
from backlit.distributed.nn.functional import all_reduce

UNITS_PER_RANK = 32


def train(weights, predict, share_of_loss=1.0):
    weights = [weight.clone().requires_grad_() for weight in weights]
    optimizer = backlit.optim.SGD(weights, lr=0.1)
    for _ in range(200):
        optimizer.zero_grad()
        loss = backlit.nn.functional.mse_loss(predict(*weights), targets)
        (loss * share_of_loss).backward()
        optimizer.step()
    return weights, loss.item()


def layer(up, down):
    return (inputs @ up.T).tanh() @ down


dist.init_process_group()
rank, ranks = dist.get_rank(), dist.get_world_size()
backlit.manual_seed(0)
inputs = backlit.randn(256, 8)
targets = inputs[:, :2].sin()
whole = [backlit.randn(ranks * UNITS_PER_RANK, width) / 8 for width in (8, 2)]

# Gradients are those of the sum of the ranks' losses, and here every rank computes the same loss.
mine = [weight.chunk(ranks)[rank] for weight in whole]
mine, loss = train(mine, lambda *weights: all_reduce(layer(*weights)), share_of_loss=1 / ranks)

for part, weight in zip(mine, train(whole, layer)[0], strict=True):
    backlit.testing.assert_close(part, weight.chunk(ranks)[rank])
if rank == 0:
    print(f"loss {loss:.4f}; the weights on {ranks} ranks match one process's")
dist.destroy_process_group()
