"""Seeded programs with dropout and a shuffling loader give PyTorch's losses, step for step."""

import importlib

import pytest
from parity.side_by_side import assert_agree

VOCABULARY, LENGTH, WIDTH = 11, 6, 16


def mlp(lib):
    nn = lib.nn
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 3))
    x = lib.randn(80, 8)
    return model, lib.optim.Adam(model.parameters(), 0.01), x, x[:, :3].argmax(1)


def cnn(lib):
    nn = lib.nn

    def block(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        return conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.2)

    model = nn.Sequential(*block(3, 4), *block(4, 8), nn.Flatten(), nn.Dropout(), nn.Linear(32, 3))
    x = lib.randn(80, 3, 8, 8)
    return model, lib.optim.SGD(model.parameters(), 0.05, 0.9), x, x.mean((2, 3)).argmax(1)


def counting(lib):
    tokens = (lib.randint(VOCABULARY, (80, 1)) + lib.arange(LENGTH + 1)) % VOCABULARY
    return tokens[:, :-1], tokens[:, 1:]


def lstm(lib):
    nn = lib.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.drop = nn.Embedding(VOCABULARY, 8), nn.Dropout(0.2)
            self.lstm = nn.LSTM(8, WIDTH, 2, batch_first=True, dropout=0.3)
            self.head = nn.Linear(WIDTH, VOCABULARY)

        def forward(self, tokens):
            return self.head(self.drop(self.lstm(self.drop(self.embed(tokens)))[0]))

    model = Tagger()
    return model, lib.optim.RMSprop(model.parameters(), 0.005), *counting(lib)


def gpt(lib):
    nn, F = lib.nn, lib.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
            self.out = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1))
            up, down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), up, nn.GELU(), down, nn.Dropout(0.1))

        def forward(self, x):
            heads = (p.unflatten(2, (2, -1)).transpose(1, 2) for p in self.qkv(x).split(WIDTH, 2))
            mixed = F.scaled_dot_product_attention(*heads, dropout_p=0.1, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(VOCABULARY, WIDTH)
            self.places = nn.Parameter(0.02 * lib.randn(LENGTH, WIDTH))
            self.body = nn.Sequential(nn.Dropout(0.1), Block(), Block(), nn.LayerNorm(WIDTH))
            self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
            self.tokens.weight = self.head.weight

        def forward(self, tokens):
            return self.head(self.body(self.tokens(tokens) + self.places))

    model = GPT()
    return model, lib.optim.AdamW(model.parameters(), 0.003), *counting(lib)


@pytest.mark.parametrize("setup", [mlp, cnn, lstm, gpt])
def test_twenty_steps(setup):
    def program(lib):
        data = importlib.import_module(f"{lib.__name__}.utils.data")
        model, optimizer, x, y = setup(lib)
        loader = data.DataLoader(data.TensorDataset(x, y), batch_size=16, shuffle=True)
        losses = []
        for _ in range(4):
            for inputs, targets in loader:
                optimizer.zero_grad()
                loss = lib.nn.functional.cross_entropy(
                    model(inputs).flatten(0, -2), targets.flatten()
                )
                loss.backward()
                lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                losses.append(loss.detach())
        assert len(losses) == 20
        return lib.stack(losses), model.eval()(x[:4])

    assert_agree(program, tolerance=1e-4)
