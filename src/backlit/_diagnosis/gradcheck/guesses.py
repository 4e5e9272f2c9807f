"""Guesses at how a `backward` is wrong. Each is kept only if undoing it gives the true slopes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from ..numbers import element, number
from .probe import Probe

_LISTED = 4  # Of the elements that are wrong.


@dataclass
class Fault:
    """What is wrong with one argument's gradient, and how to mend the returned expression."""

    position: int
    # Each completes "backward ...".
    claims: list[str] = field(default_factory=list)
    evidence: str = ""
    # The place among the results that holds this gradient, if it is not `position`.
    found_at: int | None = None
    times_grad: bool = False
    factor: float = 1.0
    suffix: str = ""
    # What to do by hand, where the three above do not mend it.
    advice: str = ""

    @property
    def ignores_grad(self) -> bool:
        """Whether the result does not depend on the incoming gradient."""
        return any(claim.startswith("ignores") for claim in self.claims)


def _close(got: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.isclose(got, true, rtol=1e-3, atol=1e-5)


def _factor(got: np.ndarray, true: np.ndarray) -> float | None:
    """Return the constant that makes the true values the ones got, if there is one."""
    if not np.isfinite(got).all() or _close(got, 0 * got).all() or _close(0 * true, true).all():
        return None
    factor = float((np.vdot(true, got) / np.vdot(true, true)).real)
    if abs(factor) < 1e-9 or not _close(got / factor, true).all():
        return None
    simple = float(Fraction(factor).limit_denominator(1000))
    return simple if abs(simple - factor) < 1e-6 * abs(factor) else factor


class Answers:
    """What `backward` returns for no gradient, for each output element alone, and for a mix."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.mix = np.random.default_rng(0).uniform(-3, 3, probe.size)
        weights = [np.zeros(probe.size), self.mix, *np.eye(probe.size)]
        self.results = [probe.backward(each) for each in weights]

    def matrix(self, slot: int, position: int) -> np.ndarray | None:
        """Return one place of the results as an argument's gradient: a column for each call."""
        columns: list[Any] = [
            self.probe.fitted(results[slot], position) if slot < len(results) else None
            for results in self.results
        ]
        return None if any(column is None for column in columns) else np.array(columns).T


class _Comparison:
    """One place of the results against one argument's slopes, over several inputs at once.

    If `backward` ignores its gradient, it is compared with the answer for a gradient of ones.
    """

    def __init__(self, runs: list[Answers], matrices: list[np.ndarray], position: int) -> None:
        self.probes, self.position = [run.probe for run in runs], position
        self.input = self.probes[0].args[position]
        self.trusted = np.concatenate([probe.smooth[position] for probe in self.probes])
        self.constant = [matrix[:, 0] for matrix in matrices]
        self.ignores = all(np.allclose(m, m[:, :1], equal_nan=True) for m in matrices) and any(
            constant.any() for constant in self.constant
        )
        self.linear = all(
            _close(m[:, 2:] @ run.mix, m[:, 1])[np.isfinite(m).all(1)].all()
            and not np.nan_to_num(m[:, 0]).any()
            for m, run in zip(matrices, runs, strict=True)
        )
        self.slopes = [probe.true[position] for probe in self.probes]
        self.each = [m[:, :1] if self.ignores else m[:, 2:] for m in matrices]
        self.true = np.concatenate(
            [s.sum(1, keepdims=True) if self.ignores else s for s in self.slopes]
        )
        self.got = np.concatenate(self.each)

    def factor(self, undo: Callable[[np.ndarray], np.ndarray] = np.asarray) -> float | None:
        """Return the constant by which the results are off, once `undo` is applied to them."""
        got = np.concatenate([undo(each) for each in self.each])
        return _factor(got[self.trusted], self.true[self.trusted])

    def wrong_rows(self) -> np.ndarray:
        """Say which elements of the argument get a wrong gradient."""
        return self.trusted & ~_close(self.got, self.true).all(1)

    def is_elementwise(self) -> bool:
        """Say whether multiplying by the incoming gradient is all that the chain rule needs."""
        outputs = self.probes[0].outputs
        if len(outputs) > 1 or outputs[0].is_complex():
            return False
        slopes = self.slopes[0]
        return (
            outputs[0].ndim == 0
            or slopes.shape[1] == 1
            or (
                outputs[0].shape == self.input.shape
                and np.allclose(slopes, np.diag(slopes.diagonal()))
            )
        )

    def rearrangements(self) -> Iterator[tuple[Callable[..., Any], str, str, str]]:
        """Yield ways to have mixed elements up: the undoing, the claim, a suffix and advice."""
        shape, (rows, columns) = self.input.shape, self.each[0].shape
        if len(shape) > 1 and shape[-1] == shape[-2]:
            order = np.arange(rows).reshape(shape).swapaxes(-1, -2).reshape(-1)
            yield (lambda got: got[order]), "returns it transposed", ".mT", ""
        if rows == columns:
            advice = "send the gradient through the transpose: where forward has `x @ W`, "
            yield np.transpose, "uses the Jacobian transposed", "", advice + "use `grad @ W.T`"
        out = self.probes[0].outputs[0]
        if (
            getattr(out, "ndim", 0) > 1
            and out.shape[-1] == out.shape[-2]
            and out.numel() == columns
        ):
            flipped = np.arange(columns).reshape(out.shape).swapaxes(-1, -2).reshape(-1)
            grad = self.probes[0].grad_name()
            claim, advice = f"uses `{grad}` transposed", f"swap `{grad}` for `{grad}.mT`"
            yield (lambda got: got[:, flipped]), claim, "", advice
        if self.input.is_complex():
            advice = "multiply by the conjugate of the derivative, with `.conj()`"
            # The columns of a complex output alternate between its real and imaginary parts.
            signs = np.resize([1, -1], columns) if out.is_complex() else 1
            yield (lambda got: got.conj() * signs), "leaves out a conjugate", "", advice


def _scale(fault: Fault, factor: float) -> None:
    fault.factor = factor
    if factor < 0:
        fault.claims.append("has the wrong sign")
    if abs(factor) != 1:
        size, way = (abs(factor), "large") if abs(factor) > 1 else (1 / abs(factor), "small")
        fault.claims.append(f"is off by a constant factor, {number(size)} times too {way}")


def _whole(seen: _Comparison, fault: Fault) -> bool:
    """Look for a fault that every element shares, and say whether it explains them all."""
    if factor := seen.factor():
        _scale(fault, factor)
        return True
    for undo, claim, suffix, advice in seen.rearrangements():
        if factor := seen.factor(undo):
            fault.claims.append(claim)
            fault.suffix, fault.advice = suffix, advice or fault.advice
            _scale(fault, factor)
            return True
    return False


def _region(seen: _Comparison, wrong: np.ndarray, name: str) -> str:
    """Describe the wrong elements by their values if that tells them apart, or else list them."""
    values = np.array([x for p in seen.probes for x in p.args[seen.position].reshape(-1).tolist()])
    size = seen.input.numel()
    first = np.flatnonzero(wrong[:size])
    listed = ", ".join(element(name, seen.input.shape, i) for i in first[:_LISTED])
    listed += f" and {len(first) - _LISTED} more" * (len(first) > _LISTED)
    if not seen.input.is_complex():
        for test, holds in (("<", values < 0), (">", values > 0)):
            if (holds == wrong)[seen.trusted].all():
                return f"where `{name} {test} 0` ({listed})"
    return f"at {listed}"


def _part(seen: _Comparison, fault: Fault, name: str) -> None:
    """Describe a fault that no one change to the whole result mends."""
    wrong, got, true = seen.wrong_rows(), seen.got, seen.true
    formula = "derive this gradient again from what `forward` computes"
    diagonal = np.concatenate([np.eye(len(each), each.shape[1]) for each in seen.each])
    if not got.any():
        fault.claims.append("gives it no gradient, although the result depends on it")
        advice = f"return the gradient of `{name}` in place {fault.position + 1}, not None or zero"
    elif not np.isfinite(got[wrong]).all():
        fault.claims.append(f"gives NaN or infinity {_region(seen, wrong, name)}")
        advice = "rewrite the formula so that it neither overflows nor divides by zero"
    elif (seen.trusted & ~wrong).any():
        factor = _factor(got[wrong], true[wrong])
        how = "has the wrong sign" if factor == -1 else "is wrong"
        how = how if got[wrong].any() else "gives zero"
        fault.claims.append(f"{how} only for certain elements, {_region(seen, wrong, name)}")
        advice = "check the mask, index or branch that picks those elements"
    elif got.shape[1] == seen.input.numel() > 1 and _close(got, true * diagonal).all():
        fault.claims.append("leaves out how each output depends on the other elements")
        advice = "add the terms off the Jacobian's diagonal: this function is not elementwise"
    else:
        fault.claims.append("computes another derivative than that of `forward`")
        advice = formula
    fault.advice = f"{fault.advice}, and {advice}" if fault.advice else advice


def _example(seen: _Comparison, name: str) -> str:
    row = int(np.flatnonzero(seen.wrong_rows())[0])
    column = int(np.flatnonzero(~_close(seen.got[row], seen.true[row]))[0])
    probe, index = seen.probes[row // seen.input.numel()], row % seen.input.numel()
    value = probe.args[seen.position].reshape(-1)[index].item()
    return (
        f"at {element(name, seen.input.shape, index)} = {number(value)} it gives "
        f"{number(seen.got[row, column])}, where the slope is {number(seen.true[row, column])}"
    )


def _compare(runs: list[Answers], slot: int, position: int) -> _Comparison | None:
    matrices: list[Any] = [run.matrix(slot, position) for run in runs]
    return None if any(m is None for m in matrices) else _Comparison(runs, matrices, position)


def is_right(runs: list[Answers], position: int) -> bool:
    """Say whether `backward` gives an argument its true gradient."""
    seen = _compare(runs, position, position)
    return seen is not None and seen.linear and not seen.wrong_rows().any()


def _start(seen: _Comparison, position: int) -> Fault:
    """Begin a fault with what is wrong in how the incoming gradient is used."""
    fault, grad = Fault(position), seen.probes[0].grad_name()
    if seen.ignores:
        fault.claims.append(f"ignores `{grad}`")
        fault.evidence = f"it returns the same whatever `{grad}` is"
        fault.times_grad = seen.is_elementwise()
        if not fault.times_grad:
            fault.advice = f"weight the slope of each output by its element of `{grad}`"
    elif not seen.linear:
        fault.claims.append(f"is not linear in `{grad}`")
        fault.evidence = (
            f"the chain rule multiplies by `{grad}`, so twice it must give twice as much"
        )
        fault.advice = f"multiply every term by `{grad}` exactly once"
    return fault


def find_fault(runs: list[Answers], position: int) -> Fault:
    """Say how `backward` is wrong for an argument, from its answers at one input or more."""
    probe = runs[0].probe
    name, results = probe.argument_names()[position], runs[0].results[1]
    own = _compare(runs, position, position)
    candidates = [(slot, _compare(runs, slot, position)) for slot in range(len(results))]
    # The simplest account wins: an exact match elsewhere, before a factor here.
    candidates.sort(key=lambda c: (c[1] is None or c[1].factor() != 1, c[0] != position))
    for slot, seen in candidates:
        is_taken = slot != position and slot in probe.tracked and is_right(runs, slot)
        if seen is None or is_taken or not _whole(seen, fault := _start(seen, position)):
            continue
        if slot != position:
            fault.found_at = slot
            fault.claims.insert(0, "returns its gradients in the wrong order")
            fault.evidence = f"that of `{name}` is in place {slot + 1}, not {position + 1}"
        elif seen.wrong_rows().any():
            fault.evidence = "; ".join(filter(None, [fault.evidence, _example(seen, name)]))
        return fault
    if own is None:
        shape, wanted = getattr(results[position], "shape", ()), probe.args[position].shape
        claim = f"returns shape {list(shape)}, where `{name}` has {list(wanted)}"
        transposed = len(wanted) == 2 and tuple(shape) == tuple(wanted)[::-1]
        advice = f"give each gradient its argument's shape{'; this one is transposed' * transposed}"
        return Fault(position, [claim], "a gradient has its argument's shape", advice=advice)
    fault = _start(own, position)
    if own.wrong_rows().any() and (own.linear or own.ignores):
        _part(own, fault, name)
        fault.evidence = "; ".join(filter(None, [fault.evidence, _example(own, name)]))
    return fault
