"""Bad input raises PyTorch's exception type, with the offending values in the message."""

import pytest

import backlit

CYCLIC = []
CYCLIC.append(CYCLIC)

CASES = [
    ("x + lib.ones(4)", RuntimeError, r"\(3\).*\(4\)"),
    ("x @ x", RuntimeError, "2x3 and 2x3"),
    ("x.view(4, -1)", RuntimeError, r"\[4, -1\].*6"),
    ("x.t().view(6)", RuntimeError, "reshape"),
    ("x.sum(2)", IndexError, r"\[-2, 1\], but got 2"),
    ("x.permute(0, 0)", RuntimeError, "dim 0"),
    ("x.expand(4, 3)", RuntimeError, r"\(4\).*\(2\)"),
    ("x[2]", IndexError, "index 2 .* size 2"),
    ("x[:, 2**70]", ValueError, str(2**70)),
    ("x[0, 0, 0]", IndexError, "too many indices"),
    ("x[[0, 5]]", IndexError, "index 5 .* size 2"),
    ("x[lib.ones(3, dtype=lib.bool)]", IndexError, r"\[3\].*\[2, 3\]"),
    ("x[1.5]", IndexError, "float"),
    ("x[::-1]", ValueError, "-1"),
    ("x.gather(1, lib.tensor([[3]]))", RuntimeError, "index 3"),
    ("x.split([1, 2])", RuntimeError, r"\[1, 2\]"),
    ("x.as_strided((4, 4), (4, 1))", RuntimeError, "out of bounds"),
    ("x.long().add_(0.5)", RuntimeError, "Float can't be cast .* Long"),
    ("x.long() // 0", RuntimeError, "ZeroDivisionError"),
    ("x.long() ** -1", RuntimeError, "negative integer powers"),
    ("x.bool() - x.bool()", RuntimeError, "Bool"),
    ("x.item()", RuntimeError, "6 elements"),
    ("bool(x)", RuntimeError, "ambiguous"),
    ("x.add('one')", TypeError, "str"),
    ("lib.cat([x, x.t()])", RuntimeError, "size 3 but got size 2"),
    ("lib.tensor([[1, 2], [3]])", ValueError, "length 2 at dim 1"),
    ("lib.tensor(['one'])", ValueError, "str"),
    ("lib.tensor(cyclic)", ValueError, "too many dimensions"),
    ("lib.tensor([300], dtype=lib.uint8)", RuntimeError, "300"),
    ("lib.zeros(2, -1)", RuntimeError, "-1"),
    ("lib.zeros(2**40, 2**40)", RuntimeError, "overflow"),
    ("lib.empty(2**50)", RuntimeError, str(2**52)),
    ("lib.ones(3, memory_format=0)", TypeError, "memory_format"),
    ("lib.ones_like(x, memory_format=0)", TypeError, "memory_format"),
    ("lib.arange(0, 1, 0)", RuntimeError, "step"),
    ("lib.zeros(1, device='gpu')", RuntimeError, "gpu"),
]


def run(code, library):
    return eval(code, {"lib": library, "x": library.ones(2, 3), "cyclic": CYCLIC})


@pytest.mark.parametrize(("code", "error", "pattern"), CASES)
def test_error(code, error, pattern):
    with pytest.raises(error, match=pattern):
        run(code, backlit)
