"""A module's members: assignment, traversal, conversion, copying and the containers."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import pytest

import backlit
from backlit import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(backlit.ones(2))
        self.seen = nn.Buffer(backlit.zeros((), dtype=backlit.int64))
        self.scratch = nn.Buffer(backlit.zeros(2), persistent=False)
        self.body = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
        self.label = "net"

    def forward(self, x):
        return self.body(x) * self.scale


def names(pairs):
    return [name for name, _ in pairs]


def test_assignment_registers_each_kind_of_member():
    net = Net()
    assert names(net.named_parameters()) == ["scale", "body.0.weight", "body.0.bias"]
    assert names(net.named_buffers()) == ["seen", "scratch"]
    assert names(net.named_modules()) == ["", "body", "body.0", "body.1"]
    assert net.get_parameter("body.0.bias") is net.body[0].bias
    assert {"scale", "seen", "body", "label"} <= set(dir(net))


def test_a_name_can_change_kind():
    net = Net()
    net.label = nn.Parameter(backlit.ones(1))
    net.seen = nn.ReLU()
    del net.scale
    net.scale = 3
    assert "label" not in vars(net)
    assert (list(net._parameters), list(net._buffers)) == (["label"], ["scratch"])
    assert (list(net._modules), net.scale) == (["body", "seen"], 3)


def test_reassigning_a_buffer_keeps_it_out_of_the_state_dict():
    net = Net()
    net.scratch = backlit.ones(2)
    assert "scratch" in net._buffers
    assert "scratch" not in net.state_dict()


def test_direct_edits_of_the_tables_show_at_once():
    layer, weight = nn.Linear(2, 1, bias=False), backlit.tensor([[2.0, 3.0]])
    layer(backlit.ones(2))
    layer._parameters["weight"] = weight
    assert layer(backlit.ones(2)).item() == 5
    layer._parameters = OrderedDict(weight=weight * 2, bias=None)
    assert layer(backlit.ones(2)).item() == 10
    layer.__dict__["weight"] = weight * 3
    assert layer(backlit.ones(2)).item() == 15
    del layer.__dict__["weight"], layer._parameters["weight"]
    assert not hasattr(layer, "weight")


def test_a_subclass_can_take_over_missing_attributes():
    class Wrapper(nn.Module):
        def __getattr__(self, name):
            if name == "inner":
                return "seen first"
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self._modules["inner"], name)

    class Child(Wrapper):
        pass

    for wrapper in (Wrapper(), Child()):
        wrapper._modules["inner"] = Net()
        assert (wrapper.inner, wrapper.label) == ("seen first", "net")


def test_a_property_wins_over_a_member_and_its_errors_get_through():
    class Odd(nn.Linear):
        size = property(lambda self: self.weight.numel())
        broken = property(lambda self: 1 / 0)

    assert Odd(2, 3).size == 6
    with pytest.raises(ZeroDivisionError):
        _ = Odd(2, 3).broken
    with pytest.raises(AttributeError, match="'Odd' object has no attribute 'wieght'"):
        _ = Odd(2, 3).wieght


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda net: setattr(net, "scale", backlit.ones(2)), TypeError, "as parameter 'scale'"),
        (lambda net: setattr(net, "body", len), TypeError, "as module 'body'"),
        (lambda net: setattr(net, "seen", 3), TypeError, "'int' as buffer 'seen'"),
        (lambda net: net.register_buffer("a.b", None), KeyError, "contain a dot"),
        (lambda net: net.register_parameter("label", None), KeyError, "already exists"),
        (lambda net: net.get_submodule("body.7"), AttributeError, "no attribute '7'"),
        (lambda net: net.to(backlit.int64), TypeError, "floating point or complex"),
        (lambda net: net.train("yes"), ValueError, "boolean"),
        (lambda net: nn.Sequential([net]), TypeError, "'list' as module '0'"),
        (lambda net: nn.Parameter([1.0]), TypeError, "takes a Tensor, not list"),
        (lambda net: nn.ModuleList([net])(1), NotImplementedError, 'required "forward"'),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Net())


def test_a_forgotten_super_init_is_named():
    class Careless(nn.Module):
        def __init__(self, **members):
            for name, member in members.items():
                setattr(self, name, member)

    with pytest.raises(AttributeError, match=r"before Module.__init__\(\) call"):
        Careless(layer=nn.ReLU())
    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Careless()(1)


def test_shared_members_are_listed_once():
    layer = nn.Linear(2, 2)
    tied = nn.Sequential(layer, layer, nn.Linear(2, 2, bias=False))
    tied[2].weight = layer.weight
    assert names(tied.named_parameters()) == ["0.weight", "0.bias"]
    assert len(list(tied.named_parameters(remove_duplicate=False))) == 5
    assert len(list(tied.children())) == 2


def test_conversion_keeps_parameters_and_spares_integers():
    net = Net()
    scale = net.scale
    net(backlit.ones(3)).sum().backward()
    assert net.to("cpu", backlit.float64) is net
    assert net.scale is scale
    assert scale.dtype == scale.grad.dtype == net.scratch.dtype == backlit.float64
    assert net.seen.dtype == backlit.int64
    assert net.to(backlit.ones(1)).scale.dtype == backlit.float32
    assert net.half().body[0].weight.dtype == backlit.float16


def test_modes_and_gradients_reach_every_descendant():
    net = Net().eval()
    assert not any(module.training for module in net.modules())
    net(backlit.ones(3)).sum().backward()
    net.zero_grad(set_to_none=False)
    assert not any(p.grad.any() for p in net.parameters())
    net.zero_grad()
    assert all(p.grad is None for p in net.parameters())
    assert not net.requires_grad_(False)(backlit.ones(3)).requires_grad


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_are_independent_and_keep_ties(duplicate):
    net = Net()
    net.body[0].bias = net.scale
    twin = duplicate(net)
    assert type(twin.scale) is nn.Parameter
    assert twin.body[0].bias is twin.scale is not net.scale
    assert twin(backlit.ones(3)).tolist() == net(backlit.ones(3)).tolist()
    nn.init.zeros_(twin.scale)
    assert net.scale.tolist() == [1, 1]


def test_a_module_is_freed_without_the_cycle_collector():
    net = Net()
    net.register_load_state_dict_pre_hook(print)
    net(backlit.ones(3)).sum().backward()
    watched = [weakref.ref(net), weakref.ref(net.scale)]
    gc.disable()
    try:
        del net
        assert [reference() for reference in watched] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", [lambda items: nn.Sequential(*items), nn.ModuleList])
def test_sequences_act_as_lists(kind):
    a, b, c, d = (nn.Identity() for _ in range(4))
    items = kind([a, b])
    items.insert(0, c)
    items += kind([d])
    assert items.pop(1) is a
    assert (list(items), list(items._modules)) == ([c, b, d], ["0", "1", "2"])
    items[-1] = a
    assert list(items[1:] + items[:1]) == [b, a, c]
    with pytest.raises(IndexError, match="index 3 is out of range"):
        items[3]


def test_parameter_containers_wrap_tensors():
    listed = nn.ParameterList([backlit.ones(1), "note"]).append(backlit.ones(2))
    keyed = nn.ParameterDict({"w": backlit.ones(3), "u": backlit.ones(4)})
    both = nn.ModuleDict({"listed": listed, "keyed": keyed})
    assert names(both.named_parameters()) == ["listed.0", "listed.2", "keyed.u", "keyed.w"]
    assert len(keyed.pop("u")) == 4
    assert list(keyed) == names(keyed.named_parameters()) == ["w"]


def test_a_lazy_layer_takes_its_shape_from_a_call_or_a_checkpoint():
    layer = nn.LazyLinear(2)
    weight, twin = layer.weight, copy.deepcopy(layer)
    with pytest.raises(ValueError, match="uninitialized"):
        weight.sum()
    output = layer(backlit.ones(5))
    assert (type(layer), type(weight), weight.shape) == (nn.Linear, nn.Parameter, (2, 5))
    twin.load_state_dict(layer.state_dict())
    assert twin(backlit.ones(5)).tolist() == output.tolist()


def test_a_lazy_layer_can_be_converted_before_its_first_call():
    norm = nn.LazyBatchNorm1d().double()
    norm(backlit.ones(3, 2, dtype=backlit.float64))
    assert (norm.running_var.shape, norm.running_var.dtype) == ((2,), backlit.float64)
