"""Grad modes, anomaly detection and strong zeros."""

import math

import pytest

import backlit
from backlit.autograd import set_detect_anomaly, strong_zeros


def test_decorators_with_and_without_parentheses():
    for decorate in (
        backlit.no_grad,
        backlit.no_grad(),
        backlit.inference_mode,
        backlit.set_grad_enabled(False),
    ):
        assert not decorate(backlit.is_grad_enabled)()
    assert backlit.is_grad_enabled()


def test_a_generator_has_the_mode_only_while_it_runs():
    @backlit.no_grad()
    def generate():
        try:
            yield backlit.is_grad_enabled()
        except KeyError:
            yield "caught", backlit.is_grad_enabled()

    running = generate()
    assert (next(running), backlit.is_grad_enabled()) == (False, True)
    assert running.throw(KeyError()) == ("caught", False)


def test_inference_tensors_stay_out_of_graphs():
    with backlit.inference_mode():
        frozen = backlit.ones(2) * 2
    x = backlit.ones(2, requires_grad=True)
    assert frozen.is_inference() and (frozen + x).requires_grad
    with pytest.raises(RuntimeError, match="cannot be saved for backward"):
        frozen * x
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        frozen.add_(1)


def test_anomaly_mode_stops_at_the_node_that_gives_nan():
    x = backlit.tensor([0.0], requires_grad=True)
    with (
        set_detect_anomaly(True),
        pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan"),
    ):
        assert backlit.is_anomaly_enabled()
        (x.sqrt() * 0).backward()
    (x.sqrt() * 0).backward()
    assert not backlit.is_anomaly_enabled() and x.grad.isnan()


BAD_ROW = backlit.tensor([[math.nan, math.inf], [1.0, 2.0]])


@pytest.mark.parametrize(
    "rows",
    [
        lambda w, x: x * w,
        lambda w, x: w / (x - x[1] * backlit.tensor([[1.0], [0.0]])),
        lambda w, x: (x + w).log(),
        lambda w, x: x @ w,
        lambda w, x: backlit.nn.functional.linear(x, w[None], w[:1]),
        lambda w, x: (x + w).softmax(1)[:, 0],
        lambda w, x: (x + w).log_softmax(1)[:, 0],
        lambda w, x: (x * w).std(1),
        lambda w, x: backlit.nn.functional.layer_norm(x * w, (2,), w)[:, 0],
        lambda w, x: backlit.nn.functional.conv1d(x[:, None], w[None, None]),
    ],
)
def test_strong_zeros_keep_an_ignored_row_out_of_the_gradient(rows):
    def gradient(x):
        w = backlit.tensor([0.5, 1.5], requires_grad=True)
        return backlit.autograd.grad(rows(w, x)[1].sum(), w)[0]

    assert gradient(BAD_ROW).isnan().any()
    wanted = gradient(backlit.tensor([[3.0, 5.0], [1.0, 2.0]]))
    with strong_zeros():
        assert backlit.allclose(gradient(BAD_ROW), wanted, atol=1e-5)


def test_strong_zeros_keep_a_nan_that_matters():
    w = backlit.ones(2, requires_grad=True)
    with strong_zeros():
        (BAD_ROW @ w).sum().backward()
    assert w.grad[0].isnan() and w.grad[1].isinf()


def test_whether_anomaly_detection_looks_for_nan():
    with set_detect_anomaly(True, check_nan=False):
        assert backlit.is_anomaly_enabled() and not backlit.is_anomaly_check_nan_enabled()
    assert backlit.is_anomaly_check_nan_enabled()


def test_a_gradient_with_a_graph_is_a_copy_of_the_leafs_dtype():
    x = backlit.ones((), requires_grad=True)
    with pytest.raises(NotImplementedError, match="dtype"):
        x.grad_dtype = backlit.float64
    x.sin().backward(create_graph=True)
    assert type(x.grad.grad_fn).__name__ == "CopyBackwards" and x.grad.dtype is x.grad_dtype
