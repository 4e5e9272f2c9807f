"""Public names and signatures may be added to, but are never removed or changed."""

import public_api
import pytest


def test_all_that_was_promised_is_there():
    promised = public_api.PROMISED.read_text().splitlines()
    assert len(promised) > 1000
    assert public_api.broken(promised, public_api.lines(public_api.everything())) == []


@pytest.mark.parametrize(
    "name",
    ["nn.Module.state_dict", "nn.DataParallel", "nn.utils.weight_norm", "autograd.strong_zeros"],
)
def test_inherited_lazy_and_own_names_are_promised(name):
    assert f"backlit.{name}" in public_api.promised_names()


@pytest.mark.parametrize(
    ("present", "kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=0, *, e=0, c=2)", True),
        ("f(a, b=1, c=2)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, b=5, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=1)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f", False),
    ],
)
def test_only_optional_parameters_may_be_added(present, kept):
    assert (not public_api.broken(["f(a, b=1, *, c=2)"], [present])) == kept
