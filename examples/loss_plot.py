"""The picture of a training run that the larger examples save."""

from matplotlib.figure import Figure


def save_loss_plot(losses, title, path):
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.8)
    axes.set(title=title, xlabel="step", ylabel="training loss", ylim=0)
    figure.savefig(path, dpi=150)
    print(f"loss plot: {path}")
