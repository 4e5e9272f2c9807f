"""Train a convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

The data is four .gz files, from `apt install dataset-fashion-mnist` or from
https://github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from loss_plot import save_loss_plot
from tqdm import tqdm

import backlit
from backlit import nn
from backlit.utils.data import DataLoader, TensorDataset


def read_split(folder, split, limit):
    def values(name, header_size):
        raw = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header_size)

    images = backlit.tensor(values("images-idx3", 16).reshape(-1, 1, 28, 28)[:limit])
    return TensorDataset(images, backlit.tensor(values("labels-idx1", 8)[:limit]).long())


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()


def train(model, dataset, epochs):
    batches = DataLoader(dataset, batch_size=128, shuffle=True)
    optimizer = backlit.optim.AdamW(model.parameters())
    schedule = backlit.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, epochs * len(batches))
    losses = []
    for epoch in range(epochs):
        progress = tqdm(batches, desc=f"epoch {epoch + 1}/{epochs}", unit="batch")
        for images, labels in progress:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images / 255), labels)
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
            progress.set_postfix(loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
    return losses


@backlit.no_grad()
def accuracy(model, dataset):
    model.eval()
    batches = DataLoader(dataset, batch_size=256)
    correct = sum((model(images / 255).argmax(dim=1) == labels).sum() for images, labels in batches)
    return correct.item() / len(dataset)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--limit", type=int, help="use only this many images, for a quick try")
    parser.add_argument("--plot", default="fashion_mnist_loss.png")
    args = parser.parse_args()
    try:
        seen, held_out = (read_split(args.data, split, args.limit) for split in ("train", "t10k"))
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing: see --help for where to get the data")

    backlit.manual_seed(0)
    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    model = nn.Sequential(*block(1, 16), *block(16, 32), *head)
    losses = train(model, seen, args.epochs)
    print(f"accuracy on {len(held_out)} test images: {accuracy(model, held_out):.1%}")
    save_loss_plot(losses, "Fashion-MNIST", args.plot)


if __name__ == "__main__":
    main()
