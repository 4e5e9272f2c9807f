"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from backlit import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_SMALLEST_MOVE = 1e-9


class Trial(NamedTuple):
    """The objective at one step length: its value, its slope along the line, its gradient."""

    length: float
    loss: float
    slope: float
    grad: Tensor


def strong_wolfe(
    attempt: Callable[[float], Trial], start: Trial, length: float, reach: float, budget: int
) -> Trial:
    """Try `length`, then up to `budget` others, for a step that lowers the loss and flattens it.

    `reach` is how far a step of length 1 moves the parameter that moves most.
    """

    def too_high(trial: Trial) -> bool:
        return trial.loss > start.loss + _DECREASE * trial.length * start.slope

    def flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Lengthen the step until a minimum lies between the last two trials.
    previous, trial = start, attempt(length)
    for extensions in range(budget):
        if too_high(trial) or (extensions > 1 and trial.loss >= previous.loss):
            break
        if flat(trial):
            return trial
        if trial.slope >= 0:
            break
        shortest = trial.length + 0.01 * (trial.length - previous.length)
        length = _cubic_minimum(previous, trial, shortest, 10 * trial.length)
        previous, trial = trial, attempt(length)
    else:
        return _by_loss(start, trial)[0]

    best, other = _by_loss(previous, trial)
    crowded = False
    for _ in range(budget - extensions):
        left, right = sorted((best.length, other.length))
        if (right - left) * reach < _SMALLEST_MOVE:
            break
        length, margin = _cubic_minimum(best, other, left, right), 0.1 * (right - left)
        # A trial next to an end narrows the interval very little: allow one, but not two in a row.
        inner = min(max(length, left + margin), right - margin)
        crowded = inner != length and not crowded and left < length < right
        trial = attempt(length if crowded else inner)
        if too_high(trial) or trial.loss >= best.loss:
            best, other = _by_loss(best, trial)
        elif flat(trial):
            return trial
        elif trial.slope * (other.length - best.length) >= 0:
            best, other = trial, best
        else:
            best = trial
    return best


def _by_loss(first: Trial, second: Trial) -> tuple[Trial, Trial]:
    return (second, first) if second.loss < first.loss else (first, second)


def _cubic_minimum(first: Trial, second: Trial, least: float, most: float) -> float:
    """Where in [least, most] the cubic through both trials is lowest; the middle if unknown."""
    a, b = sorted((first, second), key=lambda trial: trial.length)
    width = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.sqrt(bend * bend - a.slope * b.slope)
        length = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        length = math.nan
    return (least + most) / 2 if math.isnan(length) else min(max(length, least), most)
