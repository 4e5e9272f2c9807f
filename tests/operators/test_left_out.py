"""What backlit leaves out can be imported, and says so where it is used."""

import abc
import importlib

import pytest

import backlit
from backlit._left_out import MODULES


@pytest.mark.parametrize("name", MODULES)
def test_a_module_imports_and_its_members_refuse(name):
    member = importlib.import_module(f"backlit.{name}.deeper").Thing
    assert not isinstance(backlit.ones(1), member)
    message = f"{name.lstrip('_')}.deeper.Thing .* no {MODULES[name]}"
    with pytest.raises(NotImplementedError, match=message):
        member()


@pytest.mark.parametrize(
    ("call", "missing"),
    [
        (lambda x: backlit.onnx.export(x, "model.onnx"), "ONNX"),
        (lambda x: backlit.ao.quantization.quantize_dynamic(x), "quantization"),
        (lambda x: backlit.sparse_coo_tensor(x, x), "sparse"),
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: backlit.zeros(2, layout=backlit.sparse_csr), "sparse_csr"),
        (lambda x: backlit.jit.trace(backlit.relu, x), "TorchScript"),
        (lambda x: x.to(backlit.float8_e5m2), "float8_e5m2"),
        (lambda x: backlit.zeros(2, dtype=backlit.uint16), "uint16"),
    ],
)
def test_use_names_what_is_missing(call, missing):
    with pytest.raises(NotImplementedError, match=missing):
        call(backlit.ones(2))


def test_programs_can_ask_before_they_use():
    assert not backlit.xpu.is_available()
    assert not backlit.onnx.is_in_onnx_export()
    assert not backlit.backends.mps.is_available()
    assert not hasattr(backlit, "no_such_module")


def test_scripted_code_runs_as_python():
    class Doubler(backlit.jit.ScriptModule):
        @backlit.jit.script_method
        def forward(self, x):
            return x if backlit.jit.is_scripting() else x * 2

    module = Doubler()
    assert backlit.jit.script(module) is module
    assert module(backlit.ones(1)).item() == 2


def test_a_stand_in_serves_as_a_base_and_in_annotations():
    class Prior(backlit.distributions.LKJCholesky, abc.ABC):
        pending: backlit.futures.Future[int]

    with pytest.raises(NotImplementedError, match="LKJCholesky"):
        Prior()
