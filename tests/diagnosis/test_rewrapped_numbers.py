"""The fix for numbers that are wrapped in a tensor again does not keep the wrapping."""

import pytest

import backlit


def whole(h):
    cut = backlit.tensor(h.tolist())
    return cut


def in_parts(h):
    cut = backlit.tensor([h[0].item(), h[1].item()])
    return cut


@pytest.mark.parametrize(("cut", "fix"), [(whole, "`cut = h`"), (in_parts, "backlit.stack")])
def test_fix(cut, fix):
    w, v = (backlit.ones(2, requires_grad=True) for _ in range(2))
    optimizer = backlit.optim.SGD([w, v], lr=0.1)
    with backlit.watch() as findings:
        (cut(w * 2) * v).sum().backward()
        optimizer.step()
    assert fix in findings[0].fix
