"""A table of gradients by parameter, with the reason for each that is not ordinary."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ... import _core
from ..._core import Tensor
from .. import graphs, leaves, names
from ..document import Block, Explanation, Table, sentence
from ..labels import Labels
from ..numbers import norm, number
from ..replay import Gradient, Graph, Unknown
from . import troubles
from .troubles import FINE, NONE, UNKNOWN, Passage, state_of
from .unreached import Search

FROZEN, VANISHING, EXPLODING = "frozen", "vanishing", "exploding"

# A gradient's size is the root mean square of its elements. It is judged by itself, and against
# the largest among the last parameters that the forward pass used.
_SMALLEST, _LARGEST, _SMALLEST_RATIO, _LARGEST_RATIO = 1e-9, 1e3, 1e-4, 1e3
_MOST_SEARCHES = 32
_ADVICE = {
    VANISHING: "Each layer shrinks the gradient, so these barely learn. Use ReLU-like activations, "
    "normalisation layers or residual connections, and Kaiming or Xavier initialisation.",
    EXPLODING: "One step would throw these far off. Initialise with smaller weights, normalise the "
    "inputs, or clip with `nn.utils.clip_grad_norm_`.",
}


class Row(NamedTuple):
    """One parameter's gradient: its Euclidean norm if it has one, and a word for its state."""

    shape: tuple[int, ...]
    norm: float | None
    state: str


def _named(wrt: Any, labels: Labels) -> dict[str, Tensor]:
    if names.is_module(wrt):
        return dict(wrt.named_parameters())
    if hasattr(wrt, "param_groups"):
        wrt = [parameter for group in wrt.param_groups for parameter in group["params"]]
    if isinstance(wrt, str) or not isinstance(wrt, Iterable):
        raise TypeError(
            f"wrt must be a tensor, a module, an optimizer or tensors, not {type(wrt).__name__}"
        )
    found: dict[str, Tensor] = {}
    for i, item in enumerate(wrt.items() if isinstance(wrt, Mapping) else wrt):
        name, tensor = item if isinstance(item, tuple) and len(item) == 2 else (None, item)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"wrt must hold tensors, but item {i} is {type(tensor).__name__}")
        name = labels.of_tensor(tensor) if name is None else str(name)
        found[f"{name}#{i}" if name in found else name] = tensor
    return found


def _size(row: Row) -> float:
    return (row.norm or 0) / math.sqrt(math.prod(row.shape) or 1)


def _judged(rows: dict[str, Row], last_used: list[str]) -> dict[str, Row]:
    """Mark the gradients that vanish or explode."""
    fine = [name for name in last_used if rows[name].state == FINE and rows[name].norm]
    reference = max((_size(rows[name]) for name in fine[:2]), default=0)
    judged = dict(rows)
    for name in fine:
        size = _size(rows[name])
        if size > _LARGEST or size > max(1, _LARGEST_RATIO * reference):
            judged[name] = rows[name]._replace(state=EXPLODING)
        elif size < max(_SMALLEST, _SMALLEST_RATIO * min(1, reference)):
            judged[name] = rows[name]._replace(state=VANISHING)
    return judged


def _table(rows: dict[str, Row]) -> Table:
    def cells(name: str, row: Row) -> tuple[str, ...]:
        size = _size(row)
        bar = "#" * min(20, max(1, round(math.log10(size)) + 10)) if 0 < size < math.inf else ""
        value = "" if row.norm is None else number(row.norm)
        return name, str(list(row.shape)), value, bar, "" if row.state == FINE else row.state

    heading = "parameter", "shape", "grad norm", "size (log)", ""
    return Table([cells(*item) for item in rows.items()], heading)


def _row(parameter: Tensor, grad: Gradient) -> Row:
    size = norm(grad) if isinstance(grad, Tensor) and not grad.is_meta else None
    is_frozen = not parameter.requires_grad and leaves.is_parameter(parameter)
    return Row(tuple(parameter.shape), size, FROZEN if is_frozen else state_of(grad))


def _subject(group: list[str]) -> str:
    return f"The gradient of {names.listed(group, '')}"


class _Survey:
    """The gradients of a loss by many parameters, from one pass."""

    def __init__(self, loss: Tensor, wrt: Any) -> None:
        self.graph = Graph(_core.gradient_edge(loss)) if graphs.node_of(loss) else None
        self.loss, self.labels = loss, Labels(self.graph)
        self.parameters = _named(wrt, self.labels)
        self.edges = {name: _core.gradient_edge(p) for name, p in self.parameters.items()}
        steps = self.graph.steps if self.graph else {}
        self.reached = [name for name, edge in self.edges.items() if edge[0] in steps]
        self.passage = self.graph and Passage(self.graph, [self.edges[n] for n in self.reached])
        self.rows, self.read = {}, []
        for name, parameter in self.parameters.items():
            grad = self.passage.gradients.get(self.edges[name]) if self.passage else None
            if isinstance(grad, Unknown) and parameter._grad is not None:
                grad = parameter._grad
                self.read.append(name)
            self.rows[name] = _row(parameter, grad)

    def last_used(self) -> list[str]:
        """Return the parameters that the loss depends on, from the end of the forward pass."""
        used: dict[Any, int] = {}
        for step in self.passage.steps if self.passage else ():
            for edge in step.inputs:
                used[edge] = max(used.get(edge, 0), step.node._sequence_nr())
        return sorted(self.reached, key=lambda name: -used.get(self.edges[name], 0))

    def accounts(self) -> list[Block]:
        """Return one diagnosis for each group of parameters that share a cause."""
        groups: dict[Any, list[str]] = {}
        missing = [n for n, row in self.rows.items() if row.state == NONE and n not in self.reached]
        search = Search(self.loss, self.graph, self.labels) if missing else None
        for name in missing[:_MOST_SEARCHES] if search else ():
            assert search
            groups.setdefault(search.account(self.parameters[name], "\0", "them"), []).append(name)
        blocks: list[Block] = [
            text.replace("\0", f"{_subject(group)} is None") for text, group in groups.items()
        ]
        groups = {}
        for name in self.reached:
            assert self.passage
            state, trouble = self.rows[name].state, self.passage.trouble(self.edges[name])
            if trouble and state != FINE:
                groups.setdefault(state if name in self.read else trouble, []).append(name)
        for cause, group in groups.items():
            assert self.passage
            grad = self.passage.gradients.get(self.edges[group[0]])
            if isinstance(cause, str):
                blocks.append(self.passage.suspects(cause, _subject(group)))
            elif not isinstance(grad, Unknown):
                blocks.append(self.passage.account(cause, _subject(group), self.labels))
            elif cause is next(c for c in groups if getattr(c, "state", None) == UNKNOWN):
                blocks.append(troubles.gap(grad, cause))
        return blocks

    def left_out(self) -> list[str]:
        """Return the parameters that the loss reaches, although they were not asked about."""
        asked = set(map(id, self.parameters.values()))
        found = [leaf for leaf in graphs.leaves(graphs.node_of(self.loss)) if id(leaf) not in asked]
        return [self.labels.of_tensor(leaf) for leaf in found if leaves.is_parameter(leaf)]


def explain_parameters(loss: Tensor | None, wrt: Any) -> Explanation:
    """Explain the gradient of `loss` by each parameter; with no loss, the `.grad`s as they are."""
    notes: list[Block] = []
    if loss is None:
        labels = Labels()
        rows = {name: _row(p, p._grad) for name, p in _named(wrt, labels).items()}
        rows, title = _judged(rows, list(rows)[::-1]), "The `.grad`s"
        if any(row.state not in (FINE, FROZEN, *_ADVICE) for row in rows.values()):
            notes.append("For the reasons, give `explain` the loss as well, as its first argument.")
    else:
        survey = _Survey(loss, wrt)
        labels, rows = survey.labels, _judged(survey.rows, survey.last_used())
        title = f"Gradients of `{labels.of_tensor(loss)}{'.sum()' * (loss.numel() != 1)}`"
        if survey.read:
            notes.append(
                sentence("Some are read from `.grad`, as the graph no longer has what it saved.")
            )
        notes += survey.accounts()
        if hasattr(wrt, "param_groups") and (others := survey.left_out()):
            notes.append(
                f"This optimizer does not update {names.listed(others, '')}, which the loss uses."
            )
    states = [row.state for row in rows.values()]
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    for state, advice in _ADVICE.items():
        if group := [name for name, row in rows.items() if row.state == state]:
            notes += [f"{_subject(group)} is {state}", sentence(advice)]
    owner = names.quoted(labels.of_object(wrt), "the parameters")
    headline = f"{title} for {owner}: {counts or 'there are none'}"
    return Explanation([headline, _table(rows), *notes], parameters=rows)
