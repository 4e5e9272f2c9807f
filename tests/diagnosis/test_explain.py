"""`explain` answers each of its questions, and changes nothing."""

import subprocess
import sys

import pytest

import backlit
from backlit import explain, nn
from backlit._table.entry import TABLE
from backlit.utils.checkpoint import checkpoint


def leaf(value):
    return backlit.tensor(value, requires_grad=True)


def next_line():
    return sys._getframe(1).f_lineno + 1


@pytest.fixture(autouse=True)
def _seeded():
    backlit.manual_seed(0)


def test_all_three_numbers_show_after_a_plain_backward():
    a = backlit.tensor(3.0, requires_grad=True)
    b = a * 2
    c = b**2
    c.backward()
    assert "a.grad is dc/da = 24" in str(explain(a))
    assert str(explain(c, a)).startswith("dc/da = dc/db * db/da = 12 * 2 = 24\n")
    assert explain(c, b).gradient.item() == 12
    assert "not a leaf" in str(explain(c, b))


def test_a_grad_says_how_it_was_filled():
    a = leaf([1.0, 2.0])
    for _ in range(3):
        (a * a).sum().backward()
    assert explain(a).fills == 3
    assert "sum over 3 backward calls" in str(explain(a))
    a.grad.zero_()
    assert "edited since" in str(explain(a))
    a.grad = None
    b = a * 2
    b.backward(backlit.ones(2))
    assert "db/da, weighted" in str(explain(a))
    a.grad = backlit.ones(2)
    assert "assigned" in str(explain(a))


def test_paths_are_summed():
    x = leaf(2.0)
    y = x * x + x.exp()
    y.backward()
    found = explain(y, x)
    assert (found.paths, found.gradient.item()) == (3, pytest.approx(x.grad.item()))


def test_a_freed_tensor_is_named_and_the_rest_is_given():
    w = backlit.randn(100, requires_grad=True)
    line = next_line()
    h = w.tanh()
    loss = (h * 3).sum()
    loss.backward()
    found = explain(loss, w)
    assert (found.line, found.gradient.tolist()) == (line, w.grad.tolist())
    assert "freed" in str(found)
    assert "dloss/dh" in str(found) and "norm 30" in str(found)
    (w * 2).sum().backward()
    assert explain(loss, w).state == "unknown"


def test_small_freed_tensors_are_filled_in_unless_they_have_changed():
    x = backlit.ones(2, 2, requires_grad=True)
    y = x + 2
    out = (y * y * 3).mean()
    before = str(explain(out, x))
    out.backward()
    assert str(explain(out, x)) == before
    y.data += 1
    assert "freed" in str(explain(out, x))
    assert explain(out, x).gradient.tolist() == x.grad.tolist()


class Square(backlit.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0]


def edited(x):
    y = x * 2
    y[0] = y[0] * 3
    return y.relu_()


PROGRAMS = {
    "custom": Square.apply,
    "views": lambda x: backlit.cat([x.T, *x.chunk(2)])[::2],
    "edits": edited,
    "several outputs": lambda x: x.max(0).values + backlit.var_mean(x, 0)[0],
    "composites": lambda x: nn.functional.normalize(x).flip(0).tril().cumprod(0) + x.trace(),
    "layers": lambda x: nn.functional.cross_entropy(nn.LayerNorm(2)(x), backlit.tensor([0, 1])),
    "complex": lambda x: (x * (1 + 2j)).exp().abs(),
    "dtypes": lambda x: x.double() @ x.double(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_gradient_is_the_engines(name):
    x = backlit.randn(2, 2, requires_grad=True)
    loss = PROGRAMS[name](x).sum()
    found = explain(loss, x).gradient
    assert x.grad is None
    loss.backward()
    assert backlit.allclose(found, x.grad, atol=1e-6)
    assert backlit.allclose(explain(loss, x).gradient, x.grad, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [Square.apply, backlit.sigmoid, lambda x: 2**x / x, lambda x: 1 - x.clamp(0, 5).log().mean()],
)
def test_numbers_survive_backward(function):
    x = leaf(1.5)
    y = function(x)
    y.backward()
    expected, x.grad = x.grad.item(), None
    assert explain(y, x).gradient.item() == pytest.approx(expected)


class Noisy(Square):
    @staticmethod
    def backward(ctx, grad):
        return grad * backlit.rand_like(grad)


@pytest.mark.parametrize("ask", [explain, lambda loss, _: backlit.draw(loss)])
@pytest.mark.parametrize("way", ["plain", "noisy", "packed", "reentrant", "recomputed"])
def test_nothing_changes(ask, way):
    calls = []
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Linear(3, 1))
    x = backlit.randn(4, 3, requires_grad=True)
    model[0].register_full_backward_hook(lambda *_: calls.append("module"))
    model[2].weight.register_hook(calls.append)
    if way == "packed":
        with backlit.autograd.graph.saved_tensors_hooks(
            lambda t: t, lambda t: calls.append(t) or t
        ):
            out = model(x)
    elif way in ("reentrant", "recomputed"):
        out = checkpoint(model, x, use_reentrant=way == "reentrant")
    else:
        out = Noisy.apply(model(x)) if way == "noisy" else model(x)
    out.register_hook(calls.append)
    out.retain_grad()
    out.grad_fn.register_hook(lambda *_: calls.append("node"))
    loss, state = out.sum(), backlit.get_rng_state()
    for wrt in x, model:
        assert str(ask(loss, wrt))
    assert not calls
    assert all(t.grad is None for t in (x, out, *model.parameters()))
    assert backlit.equal(state, backlit.get_rng_state())
    loss.backward()
    assert x.grad is not None


def test_each_kind_of_tensor():
    w = leaf([1.0])
    with backlit.no_grad():
        quiet = w * 2
    kept = w + 1
    kept.retain_grad()
    cases = [
        (w, "made", True, True),
        (w * 2, "computed", False, False),
        (kept, "computed", False, True),
        (backlit.ones(1) * 2, "untracked", True, False),
        (quiet, "untracked", True, False),
        (w.argmax(), "untracked", True, False),
        (w.detach(), "detached", True, False),
        (w.clone(), "copied", False, False),
        (w.double(), "copied", False, False),
        (backlit.ones(1).clone().requires_grad_(), "copied", True, True),
        (w.to("meta"), "moved", False, False),
    ]
    for tensor, *expected in cases:
        found = explain(tensor)
        assert [found.kind, found.is_leaf, found.gets_grad] == expected, found


def test_a_node_and_its_siblings():
    node = leaf([[1.0]]).mean(0).grad_fn
    for found in explain(node), explain("MeanBackward1"), explain(repr(node)):
        assert found.siblings == {"MeanBackward0": "mean()", "MeanBackward1": "mean(dim)"}
        assert found.overload == "mean(dim)"
    assert explain("MulBackward0").derivatives == {"input": "grad * other", "other": "grad * input"}
    assert explain("ExpBackward0").saves == ["out"]
    assert "Square" in str(explain(Square.apply(leaf(1.0)).grad_fn))
    assert "`.grad`" in str(explain(node.next_functions[0][0]))


@pytest.mark.parametrize(
    ("old", "operation"),
    [("AddBackward", "add"), ("StdBackward1", "std"), ("ThAddmmBackward", "addmm")],
)
def test_names_from_older_posts(old, operation):
    assert explain(old).operation == operation
    assert "other way round" in str(explain(old))


def test_every_node_of_the_table_is_explained():
    for name in sorted({entry.grad_fn for entry in TABLE.values()} - {None}):
        assert str(explain(name)).startswith(name)


def test_zero_and_nan_are_traced_to_their_line():
    x = leaf([-1.0, 4.0])
    line = next_line()
    flat = x.round()
    root = x.sqrt()
    dead = (x - 9).relu()
    masked = backlit.where(x > 0, root, 0)
    for out, state, offset, phrase in [
        (flat, "zero", 0, "flat"),
        (masked, "NaN", 1, "leaves it out"),
        (root, "NaN", 1, "forward pass was not finite"),
        (dead, "zero", 2, "below zero"),
    ]:
        found = explain(out.exp().sum(), x)
        assert (found.state, found.line) == (state, line + offset)
        assert phrase in str(found)
    assert "cancel" in str(explain((x - x).sum(), x))


def test_none_is_traced_to_its_cause():
    w, v = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    h = w * 2
    cut = h.detach()
    loss = (cut + v).sum()
    assert "write `cut = h`" in str(explain(loss, w))
    assert "write `cut = h`" in str(explain(cut.sum(), w))
    assert "not computed from" in str(explain(loss, leaf(1.0)))
    assert "does not require grad" in str(explain(loss, backlit.ones(2)))
    flat = v.view(-1)
    assert "both come from `v`" in str(explain(loss, flat))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.spare, self.fixed, self.head = (nn.Linear(2, 2) for _ in range(4))
        self.fixed.requires_grad_(False)

    def forward(self, x):
        code = self.encoder(x).detach()
        return self.fixed(self.head(code))


def test_a_table_by_parameter():
    net = Net()
    loss = net(backlit.ones(3, 2)).sum()
    found = explain(loss, net)
    states = {name: row.state for name, row in found.parameters.items() if "weight" in name}
    assert list(states.values()) == ["None", "None", "frozen", "fine"]
    assert "`encoder.weight` and `encoder.bias` is None, because `self.encoder(x)" in str(found)
    loss.backward()
    for again in explain(loss, net), explain(net):
        norm = again.parameters["head.weight"].norm
        assert norm == pytest.approx(found.parameters["head.weight"].norm)
    optimizer = backlit.optim.SGD(net.spare.parameters(), lr=0.1)
    assert list(explain(loss, optimizer).parameters) == ["net.spare.weight", "net.spare.bias"]
    assert "does not update" in str(explain(loss, optimizer))


@pytest.mark.parametrize(
    ("activation", "gain", "state"),
    [(nn.Sigmoid, 1, "vanishing"), (nn.Identity, 9, "exploding"), (nn.Tanh, 1.7, "fine")],
)
def test_vanishing_and_exploding(activation, gain, state):
    model = nn.Sequential(*(m for _ in range(10) for m in (nn.Linear(16, 16), activation())))
    for layer in model[::2]:
        layer.weight.data *= gain
    found = explain(model(backlit.randn(8, 16)).mean(), model)
    assert found.parameters["0.weight"].state == state


def test_a_long_graph_with_countless_paths():
    x = y = leaf(1.0)
    for _ in range(3000):
        y = (y + y) * 0.5
    found = explain(y, x)
    assert found.gradient.item() == 1
    assert len(str(found).splitlines()) < 40


def test_text_stays_text_in_a_notebook():
    w = leaf([1.0, 2.0])
    loss = (w * len("<script>")).sum()
    for found in explain(loss, w), explain(loss), explain(loss, {"<script>": w}):
        assert "<script>" not in found._repr_html_()
        assert "&lt;script&gt;" in found._repr_html_()


@pytest.mark.parametrize(
    ("args", "error", "phrase"),
    [
        ((None,), TypeError, "got None"),
        ((3,), TypeError, "not int"),
        (("MaenBackward0",), ValueError, "MeanBackward0"),
        (("",), ValueError, "no node"),
        ((backlit.ones(1), 3), TypeError, "not int"),
        ((backlit.ones(1), [3]), TypeError, "item 0"),
        ((3, backlit.ones(1)), TypeError, "tensor first"),
    ],
)
def test_bad_arguments(args, error, phrase):
    with pytest.raises(error, match=phrase):
        explain(*args)


SESSION = """\
import backlit
a = backlit.tensor(3.0, requires_grad=True)
b = a * 2
c = b ** 2
c.backward()
del b
backlit.explain(a)
backlit.explain(c, a)
backlit.draw(c)
"""


@pytest.mark.parametrize("shell", [["-i"], ["-m", "IPython", "--simple-prompt", "--quick"]])
def test_interactive_shells(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, *shell], input=SESSION, capture_output=True, text=True)
    assert "a.grad is dc/da = 24" in done.stdout
    assert "dc/da = dc/db * db/da = 12 * 2 = 24" in done.stdout
    assert "PowBackward0" in done.stdout


def test_a_grad_itself_is_explained_as_its_tensor_is():
    a = leaf(3.0)
    (a * a).backward()
    assert str(explain(a.grad)) == str(explain(a))
    a.grad = backlit.autograd.grad(a**3, a, create_graph=True)[0]
    assert str(explain(a.grad)).startswith("`a.grad` is not a leaf")


@pytest.mark.parametrize(
    ("scores", "weights", "why"),
    [
        ([[1.0, 2.0]], [[1.0, 1.0]], "add up to 1"),
        ([[1.0], [2.0]], [[3.0], [4.0]], "add up to 1"),
        ([[1.0, 500.0]], [[1.0, 2.0]], "saturated"),
    ],
)
def test_a_softmax_is_called_saturated_only_if_it_is(scores, weights, why):
    x = leaf(scores)
    assert why in str(explain((x.softmax(1) * backlit.tensor(weights)).sum(), x))


def test_the_edit_that_stops_the_way_back_is_named():
    a = leaf([1.0, 2.0])
    b = a.exp()
    b += 1
    text = str(explain(b.sum(), a))
    assert "<- overwritten here" in text
    assert "write `b = b + 1`" in text


def test_a_computed_tensor_is_not_suggested_in_the_place_of_a_parameter():
    layer = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="a name of its own"):
        layer.weight[0] = 0
