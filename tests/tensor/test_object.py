"""A tensor as a Python object."""

import copy
import gc
import subprocess
import sys
import weakref

import backlit
from backlit._operators import FUNCTIONS


def test_attributes_weak_references_and_cycles():
    x = backlit.ones(2)
    x.myself = x
    alive = weakref.ref(x)
    assert {x: 1}[alive()] == 1
    del x
    gc.collect()
    assert alive() is None


def test_deepcopy_keeps_storage_shared_among_the_copies():
    base = backlit.arange(4.0)
    whole, part = copy.deepcopy([base, base[2:]])
    part.zero_()
    assert (whole.tolist(), base.tolist()) == ([0, 1, 0, 0], [0, 1, 2, 3])


def test_a_function_does_not_bind_but_a_method_does():
    class Holder:
        activation = backlit.relu

    x = backlit.tensor([-1.0])
    assert Holder().activation(x) == x.relu() == backlit.Tensor.relu(x) == 0


def test_out_resizes_and_casts():
    out = backlit.empty(0, dtype=backlit.float64)
    assert backlit.add(backlit.ones(2), 1, out=out) is out and out.tolist() == [2, 2]


def test_old_constructors():
    assert backlit.Tensor(2, 3).shape == (2, 3)
    assert isinstance(backlit.LongTensor([1.0]), backlit.LongTensor)
    assert backlit.ones(1).type("torch.DoubleTensor").type() == "torch.DoubleTensor"


def test_importing_loads_no_heavy_module():
    code = "import sys, backlit; print(*{'numpy', 'scipy', 'backlit.nn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_function_has_a_docstring():
    undocumented = [
        name for name, f in FUNCTIONS.items() if not (f.__doc__ or "").rpartition("\n\n")[2]
    ]
    assert undocumented == []
