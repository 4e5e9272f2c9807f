"""The short cuts that keep long loops and large pictures linear give the same answers."""

import xml.etree.ElementTree as ET

import pytest

import backlit
from backlit import _core
from backlit.autograd import gradcheck, gradgradcheck

BASES = {
    "contiguous": lambda x: x.clone(),
    "transposed": lambda x: x.t().clone().t(),
    "column-major": lambda x: x.t().contiguous().t() * 1,
    "complex": lambda x: x * (1 + 2j),
}


@pytest.mark.parametrize("base", BASES)
def test_a_loop_of_writes(base):
    def edited(x, v):
        y = BASES[base](x)
        for i in range(3):
            y[i] += v
            y[i + 1, 1:] = y[i, :2].clone() * v[0]
            y.real[:, i] -= v[i]
        return y * y.detach().new_tensor([1, 2, 3]) + y.as_strided((2, 3), (1, 1)).sum()

    inputs = [backlit.randn(shape, dtype=backlit.float64).requires_grad_() for shape in ((4, 3), 3)]
    assert gradcheck(edited, inputs) and gradgradcheck(edited, inputs)


def test_writes_leave_alone_a_gradient_that_the_user_holds():
    x, y, seen = backlit.ones((), requires_grad=True), backlit.zeros(3), []
    for i in range(3):
        y[i] = x
        y.register_hook(seen.append)
    seed = backlit.tensor([1.0, 2, 4])
    y.backward(seed)
    assert seed.tolist() == [1, 2, 4] and x.grad == 7
    assert [grad.tolist() for grad in seen] == [[1, 2, 4], [1, 2, 0], [1, 0, 0]]


def test_backward_of_writes_keeps_one_gradient():
    x, y = backlit.ones((), requires_grad=True), backlit.zeros(100_000)
    for i in range(10):
        y[i] += x
    loss = y.sum()
    _core.reset_peak_memory()
    before = _core.memory_use()[0]
    loss.backward()
    assert _core.memory_use()[1] - before < 1.5 * y.nbytes and x.grad == 10


def test_a_picture_too_large_to_untangle_has_every_box_in_a_place_of_its_own():
    x = backlit.ones(2, requires_grad=True)
    picture = backlit.draw(sum(x * i for i in range(200)), max_boxes=1000)
    drawn = ET.fromstring(picture.svg())
    places = {box.get("transform") for box in drawn.iterfind(".//*[@class='box']")}
    assert len(places) == len(picture.boxes) == 401
    assert len(drawn.findall(".//*[@marker-end]")) == len(picture.arrows)
