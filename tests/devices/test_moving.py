"""One graph across devices: moves, the rule against mixing, and training."""

import copy
import io

import pytest
from devices.comparing import assert_same, needs_two

import backlit
from backlit import _core, nn, optim

DEVICES = ["cpu", *(f"cuda:{i}" for i in range(backlit.cuda.device_count()))]


def test_gradients_return_to_each_leafs_device():
    leaves = [backlit.full((2,), 2.0, device=where, requires_grad=True) for where in DEVICES]
    product = backlit.ones(2)
    for leaf in leaves:
        product = product.to(leaf.device) * leaf
    assert product.cpu().grad_fn.name() == "ToCopyBackward0"
    product.sum().backward()
    assert [str(leaf.grad.device) for leaf in leaves] == DEVICES
    assert all(leaf.grad.tolist() == [2.0 ** (len(leaves) - 1)] * 2 for leaf in leaves)


def test_copies_of_any_layout_between_any_two_devices():
    values = backlit.arange(24.0).view(2, 3, 4)
    for start in DEVICES:
        for end in DEVICES:
            source, target = values.to(start), backlit.zeros(4, 3, 2, dtype=backlit.int32).to(end)
            assert source.permute(2, 0, 1).to(end).stride() == (1, 12, 4)
            target[::2].copy_(source[1, :, 1::2])
            assert target.tolist() == [[[13, 15], [17, 19], [21, 23]], [[0, 0]] * 3] * 2


def test_the_error_for_mixed_devices_says_where_each_was_made():
    weights = backlit.ones(2, 2, device="cuda")
    batch = backlit.ones(2, 2)
    with pytest.raises(RuntimeError, match=r"same device.*cuda:0 and cpu") as raised:
        weights @ batch
    lines = str(raised.value).splitlines()
    assert any("weights = " in line and "made on cuda:0" in line for line in lines)
    assert any("batch = " in line and "made on cpu" in line for line in lines)
    assert "`batch.to('cuda:0')`" in lines[-1]
    model = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match=r"model\.to\('cuda:0'\)"):
        model(weights)


def test_the_error_for_mixed_devices_finds_the_line_to_change():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(2, 2)]

    batch, state = backlit.ones(2, 2, device="cuda"), backlit.zeros(1, 2)
    with pytest.raises(RuntimeError, match=r"state = .*made on cpu"):
        nn.GRU(2, 2).cuda()(batch, state)
    stack = Stack().cuda()
    with pytest.raises(RuntimeError, match=r"write `self\.layers = \w+\.nn\.ModuleList"):
        stack.layers[0](batch)
    unmoved = backlit.ones(2, 2)
    unmoved.to("cuda")
    with pytest.raises(RuntimeError, match=r"write `unmoved = unmoved\.to\('cuda'\)`"):
        batch @ unmoved


@pytest.mark.parametrize(
    "mix",
    [
        lambda there, here: there + here[:1],
        lambda there, here: here[0].add_(there[0]),
        lambda there, here: backlit.cat([here, there]),
        lambda there, here: here[there.long()],
        lambda there, here: there.gather(0, here.long()),
        lambda there, here: there.index_select(0, here.long()),
        lambda there, here: there.index_put((here.long(),), here),
        lambda there, here: backlit.linalg.solve(there.diag(), here),
        lambda there, here: backlit.add(here, here, out=there),
    ],
)
def test_devices_do_not_mix(mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(backlit.ones(2, device="cuda"), backlit.ones(2))


def test_a_host_scalar_may_mix_and_gets_its_gradient():
    scale, x = backlit.tensor(3.0, requires_grad=True), backlit.ones(2, device="cuda")
    (scale * x).sum().backward()
    assert scale.grad.is_cpu and scale.grad.item() == 2
    x[0] = scale.detach()
    assert x.tolist() == [3, 1]


@needs_two
def test_two_gpus_do_not_mix_even_as_scalars():
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        backlit.ones(2, device="cuda:0") + backlit.ones((), device="cuda:1")


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.1),
    "nesterov": lambda p: optim.SGD(p, 0.1, 0.9, weight_decay=0.1, nesterov=True),
    "damped": lambda p: optim.SGD(p, 0.01, 0.9, dampening=0.5, maximize=True),
    "amsgrad": lambda p: optim.Adam(p, 0.01, (0.2, 0.9), weight_decay=0.1, amsgrad=True),
    "adamw": lambda p: optim.AdamW(p, 0.01),
    "rmsprop": lambda p: optim.RMSprop(p, 0.001),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_training_follows_the_cpu(make):
    backlit.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)
    start = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3)).double()
    images, labels = backlit.randn(6, 1, 6, 6).double(), backlit.randint(3, (6,))

    def trained(device):
        model = copy.deepcopy(start).to(device)
        optimizer = make(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()
        return model.state_dict().values()

    for found, expected in zip(trained(DEVICES[-1]), trained("cpu"), strict=True):
        assert_same(found, expected)


def test_the_fused_step_runs_on_the_device_and_counts_as_an_edit():
    param, grad = backlit.ones(3, device="cuda"), backlit.ones(3, device="cuda")
    step = _core.function("_sgd_update")
    assert step([param], [grad], [], 0.25, 0, 0, 0, False, False, False) is True
    assert (param.tolist(), param._version, grad._version) == ([0.75] * 3, 1, 0)


def test_checkpoints_remember_the_device():
    file = io.BytesIO()
    backlit.save(backlit.arange(3, device=DEVICES[-1]), file)
    for place, expected in (None, DEVICES[-1]), ("cpu", "cpu"):
        file.seek(0)
        loaded = backlit.load(file, map_location=place)
        assert (str(loaded.device), loaded.tolist()) == (expected, [0, 1, 2])
