"""Train a small network on scikit-learn's 1,797 handwritten digits, and test it on unseen ones."""

import sys

from sklearn.datasets import load_digits
from tqdm import trange

import backlit
from backlit import nn
from backlit.utils.data import DataLoader, TensorDataset, random_split

EPOCHS, TARGET = 40, 0.96

backlit.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
digits = TensorDataset(backlit.tensor(pixels / 16, dtype=backlit.float32), backlit.tensor(labels))
train, held_out = random_split(digits, [0.8, 0.2])
batches = DataLoader(train, batch_size=32, shuffle=True)

model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = backlit.optim.Adam(model.parameters(), lr=3e-3)

with trange(EPOCHS, desc="training", unit="epoch") as progress:
    for _ in progress:
        total = 0.0
        for images, targets in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), targets)
            loss.backward()
            optimizer.step()
            total += loss.item()
        progress.set_postfix(loss=f"{total / len(batches):.4f}", refresh=False)

images, targets = held_out[:]
with backlit.no_grad():
    accuracy = (model(images).argmax(dim=1) == targets).float().mean().item()
print(f"accuracy on {len(held_out)} held-out digits: {accuracy:.1%}")
if accuracy < TARGET:
    sys.exit(f"that is below the {TARGET:.0%} this network should reach")

print()
loss = nn.functional.cross_entropy(model(images), targets)
print(backlit.explain(loss, model))
