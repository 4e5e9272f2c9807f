"""What the layers promise, checked without another library; and what they refuse."""

import itertools
import math

import pytest

import backlit
import backlit.nn.functional as F
from backlit import nn
from backlit.nn.utils import rnn


@pytest.fixture(autouse=True)
def seeded():
    backlit.manual_seed(0)


def close(a, b, tolerance=1e-5):
    return a.shape == b.shape and (a - b).abs().max() < tolerance


def test_a_network_learns_exclusive_or():
    x, y = backlit.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), backlit.tensor([0, 1, 1, 0])
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
    optimizer = backlit.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert model(x).argmax(1).tolist() == y.tolist()


@pytest.mark.parametrize("layer", [nn.Dropout(0.25), nn.AlphaDropout(0.25)])
def test_dropout_keeps_the_mean_and_stops_in_evaluation(layer):
    x = backlit.randn(20_000) + isinstance(layer, nn.Dropout)
    assert not close(layer(x), x)
    assert abs(layer(x).mean() - x.mean()) < 0.02
    assert layer.eval()(x) is x


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_packed_batch_equals_its_sequences_run_alone(kind):
    layer = kind(3, 4, 2, bidirectional=True)
    sequences = [backlit.randn(length, 3) for length in (2, 5, 1, 5)]
    outputs = rnn.unpack_sequence(layer(rnn.pack_sequence(sequences, enforce_sorted=False))[0])
    assert all(close(y, layer(x)[0]) for x, y in zip(sequences, outputs, strict=True))


def test_a_cell_takes_one_step_of_its_layer():
    layer, cell, x = nn.LSTM(3, 4), nn.LSTMCell(3, 4), backlit.randn(5, 2, 3)
    cell.load_state_dict({name[:-3]: weight for name, weight in layer.state_dict().items()})
    state = None
    for step in x:
        state = cell(step, state)
    assert close(state[1], layer(x)[1][1][0])


def test_masks_hide_the_future_and_the_padding():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, 0.0), backlit.randn(5, 1, 8)
    future = nn.Transformer.generate_square_subsequent_mask(5)
    assert close(layer(x, future)[:3], layer(x[:3], future[:3, :3], is_causal=True))
    assert close(layer(x, src_key_padding_mask=backlit.arange(5)[None] > 2)[:3], layer(x[:3]))


def test_the_padding_row_gets_no_gradient():
    table = nn.Embedding(3, 1, padding_idx=0)
    table(backlit.tensor([0, 2, 2, 0])).sum().backward()
    assert table.weight.grad.tolist() == [[0], [0], [2]]


def test_ctc_sums_over_every_alignment():
    log_probs = backlit.randn(4, 3).log_softmax(1)
    likelihood = sum(
        math.exp(sum(log_probs[t, label].item() for t, label in enumerate(path)))
        for path in itertools.product(range(3), repeat=4)
        if [label for label, _ in itertools.groupby(path) if label] == [1, 1]
    )
    loss = F.ctc_loss(log_probs, backlit.tensor([1, 1]), 4, 2, reduction="sum")
    assert loss.item() == pytest.approx(-math.log(likelihood), rel=1e-5)
    assert F.ctc_loss(log_probs, backlit.tensor([1, 1]), 2, 2).item() == math.inf


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_sampling_the_identity_grid_is_interpolation(mode):
    image = backlit.randn(1, 2, 4, 5)
    grid = F.affine_grid(backlit.tensor([[[1.0, 0, 0], [0, 1, 0]]]), (1, 2, 7, 9), True)
    sampled = F.grid_sample(image, grid, mode, "border", True)
    assert close(sampled, F.interpolate(image, (7, 9), mode=mode, align_corners=True))


@pytest.mark.parametrize(
    ("mode", "padded"),
    [
        ("constant", [0, 0, 1, 2, 3, 0]),
        ("reflect", [3, 2, 1, 2, 3, 2]),
        ("replicate", [1, 1, 1, 2, 3, 3]),
        ("circular", [2, 3, 1, 2, 3, 1]),
    ],
)
def test_padding_modes(mode, padded):
    assert F.pad(backlit.tensor([[1, 2, 3]]), (2, 1), mode).tolist() == [padded]


def test_pixel_unshuffle_undoes_pixel_shuffle():
    x = backlit.randn(2, 8, 3, 2)
    assert close(F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2), x)


def test_logistic_losses_survive_extremes():
    logits = backlit.tensor([-200.0, 200.0], requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(logits, backlit.ones(2), reduction="sum")
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (200, [-1, 0])
    assert F.binary_cross_entropy(backlit.zeros(1), backlit.ones(1)).item() == 100


def test_clipping_scales_all_gradients_alike():
    a, b = nn.Parameter(backlit.ones(1)), nn.Parameter(backlit.ones(1))
    (3 * a + 4 * b).backward()
    assert nn.utils.clip_grad_norm_([a, b], 1).item() == 5
    assert (a.grad.item(), b.grad.item()) == pytest.approx((0.6, 0.8), rel=1e-5)


def test_a_broadcast_target_is_warned_about_at_the_caller():
    with pytest.warns(UserWarning, match="different to the input size") as caught:
        nn.MSELoss()(backlit.ones(4, 1), backlit.ones(4))
    assert caught[0].filename == __file__


ones, long = backlit.ones, backlit.tensor


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1, but got 1.5"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, "divisible by groups: got 3 and 2"),
        (lambda: nn.BatchNorm2d(3)(ones(2, 3)), ValueError, "expected 4D input"),
        (lambda: nn.Embedding(3, 2)(long([3])), IndexError, "to 3, and the embedding has 3 rows"),
        (lambda: nn.Embedding(3, 2)(long([-1])), IndexError, "from -1"),
        (lambda: nn.Embedding(3, 2)(ones(2)), RuntimeError, r"indices.long\(\)"),
        (lambda: nn.EmbeddingBag(3, 2)(long([1]), long([1])), RuntimeError, "start at 0"),
        (lambda: nn.LSTM(3, 4)(ones(5, 2, 7)), RuntimeError, "Expected 3, got 7"),
        (lambda: nn.GRU(3, 4)(ones(5, 2, 3), ones(1, 5, 4)), RuntimeError, r"size \(1, 2, 4\)"),
        (lambda: nn.MultiheadAttention(6, 4), AssertionError, "divisible by num_heads"),
        (lambda: rnn.pack_padded_sequence(ones(3, 2), [1, 3]), RuntimeError, "decreasing order"),
        (lambda: rnn.pack_padded_sequence(ones(3, 2), [4, 1]), RuntimeError, "at most 3"),
        (lambda: F.one_hot(long([0, 5]), 3), RuntimeError, "smaller than num_classes"),
        (lambda: F.one_hot(long([-1, 1])), RuntimeError, "non-negative"),
        (lambda: F.pad(ones(1, 3), (3, 0), "reflect"), RuntimeError, r"cannot add \(3, 0\)"),
        (lambda: F.interpolate(ones(1, 1, 4), 2, mode="bilinear"), NotImplementedError, "needs 4D"),
        (lambda: F.mse_loss(ones(1), ones(1), reduction="avg"), ValueError, "avg is not a valid"),
        (lambda: F.binary_cross_entropy(2 * ones(1), ones(1)), RuntimeError, "with_logits"),
        (lambda: nn.BCEWithLogitsLoss()(ones(2, 1), ones(2)), ValueError, "must be the same"),
        (lambda: nn.init.xavier_uniform_(ones(3)), ValueError, r"has shape \[3\]"),
    ],
)
def test_bad_input_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
