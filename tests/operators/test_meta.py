"""The `meta` device: shapes and dtypes with no memory behind them."""

import copy

import pytest

import backlit
from backlit import nn


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2),
        nn.TransformerEncoderLayer(9, 3, 8, batch_first=True), nn.Linear(9, 5),
    )  # fmt: skip


def test_a_network_runs_forward_and_backward():
    with backlit.device("meta"):
        network = small_network()
        scores = network(backlit.randn(2, 3, 8, 8))
        nn.functional.cross_entropy(scores.mean(1), backlit.randint(5, (2,))).backward()
    assert scores.shape == (2, 4, 5)
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in network.parameters())


def test_a_network_made_there_can_be_given_weights():
    real, x = small_network().eval(), backlit.randn(2, 3, 8, 8)
    assigned, filled = (copy.deepcopy(real).to("meta") for _ in range(2))
    assigned.load_state_dict(real.state_dict(), assign=True)
    filled.to_empty(device="cpu").load_state_dict(real.state_dict())
    assert assigned(x).equal(real(x))
    assert filled(x).equal(real(x))


def test_size_costs_nothing():
    huge = backlit.empty(2**20, 2**20, device="meta")
    assert (huge @ huge.T).tril().flip(0).softmax(1).sum(0).shape == (2**20,)
    assert "device='meta'" in repr(huge)


@pytest.mark.parametrize(
    "read", [lambda x: x.cpu(), lambda x: x.tolist(), lambda x: x[0].item(), lambda x: x.nonzero()]
)
def test_there_are_no_values_to_read(read):
    with pytest.raises(RuntimeError, match="meta"):
        read(backlit.ones(2, device="meta"))


def test_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="device"):
        backlit.ones(2, device="meta") + backlit.ones(2)
