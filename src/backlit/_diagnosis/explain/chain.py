"""The chain rule from an output to one tensor, step by step."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ... import _core
from ..._core import Tensor
from ..._table.expression import Expr
from .. import graphs, source
from ..document import Block, Explanation, Table, sentence
from ..labels import Labels, operation_of, place_and_code
from ..numbers import summary
from ..replay import Edge, Gradient, Graph, Step, Unknown, edge_parameters, filled, shape_of
from . import troubles
from .formulas import formula, plain_values
from .tensors import derivative, differentiated
from .troubles import Passage, described, state_of
from .unreached import Search

_MOST_PATHS, _LONGEST_PATH, _MOST_ROWS, _LONGEST_FORMULA = 6, 8, 24, 48
_COUNTLESS = 10**15
_SMALL = 16  # Elements, as in an example that is worked by hand.

# One factor of the chain rule: an output of a step, and the place of one of that step's inputs.
Link = tuple[Edge, int]


def _holds_derivative(wrt: Tensor, output: str) -> bool:
    """Say whether `.grad` is just what one plain backward call on the output left there."""
    count, call, is_edited = wrt._fills or (0, source.NOWHERE, False)
    return count == 1 and not is_edited and differentiated(call) == (output, False)


class _Chain:
    """The tensors between an output and a target, and the derivative of the output by each."""

    def __init__(self, graph: Graph, wrt: Tensor, labels: Labels) -> None:
        target = _core.gradient_edge(wrt)
        self.graph, self.target, self.labels = graph, target, labels
        self.values: dict[Edge, str] = {}
        self.passage = Passage(graph, [target], self._see)
        self.gradient = self.passage.gradients.get(target)
        # The first thing that stands in the way, even if `.grad` gives the end result.
        self.unknown = self.gradient if isinstance(self.gradient, Unknown) else None
        if self.unknown and _holds_derivative(wrt, labels.of_edge(graph.root)):
            self.gradient = wrt._grad.detach().clone()
        self._see(target, self.gradient)
        # How many paths lead from the output to each tensor, and by which last links.
        self.paths = Counter({graph.root: 1})
        self.users: dict[Edge, list[Link]] = {}
        on_path = {step.node for step in self.passage.steps}
        for step in self.passage.steps:
            outputs = [(step.node, i) for i in range(step.node._output_count)]
            for output in filter(self.paths.get, outputs):
                for place, edge in enumerate(step.inputs):
                    if edge == target or edge[0] in on_path:
                        self.paths[edge] = min(self.paths[edge] + self.paths[output], _COUNTLESS)
                        self.users.setdefault(edge, []).append((output, place))
        self.edges = [edge for edge in self.values if edge in self.paths]
        self.names = self._distinct_names()

    def _see(self, edge: Edge, grad: Gradient) -> None:
        self.values[edge] = described(grad)

    def _distinct_names(self) -> dict[Edge, str]:
        """Name each tensor; a variable that held several of them is numbered, oldest first."""
        found = {edge: self.labels.of_edge(edge) for edge in reversed(self.edges)}
        uses, so_far = Counter(found.values()), Counter[str]()
        for edge, name in found.items():
            so_far[name] += 1
            found[edge] = f"{name}#{so_far[name]}" if uses[name] > 1 else name
        return found

    def name(self, edge: Edge) -> str:
        return self.names.get(edge) or self.labels.of_edge(edge)

    def input_of(self, link: Link) -> Edge:
        return self.graph.steps[link[0][0]].inputs[link[1]]

    def symbol(self, link: Link) -> str:
        return derivative(self.name(link[0]), self.name(self.input_of(link)))

    def slope(self, link: Link) -> Gradient:
        """Return the local derivative of one link."""
        (node, index), place = link
        seeds = [filled(link[0], 1) if i == index else None for i in range(node._output_count)]
        return self.graph.steps[node].pull(seeds)[place]

    def rule(self, link: Link, grad: Any) -> str:
        """Return a link's rule in the user's names, or else the name of its operation."""
        step: Step = self.graph.steps[link[0][0]]
        node, op = step.node, step.node._operator
        if len(step.parts) > 1 or not op or not op.entry.derivatives:
            return f"by {operation_of(node)}"
        entry, pairs = op.entry, list(zip(edge_parameters(node), node._edges, strict=True))
        parameter = [name for name, edge in pairs if edge[0]][link[1]]
        given: dict[str, Any] = {}
        written = source.operands(source.syntax(node._origin))
        if len(written) == len(pairs) == 2:
            # The constant operand is the one that is not called as the tracked one is.
            texts = [source.text_of(operand, 24) for operand in written]
            tracked = self.labels.of_edge(step.inputs[0])
            others = [text for text in texts if text and text != tracked]
            given = {name: Expr(others[0]) for name, _ in pairs if tracked in texts and others}
        given |= {name: Expr(self.name(edge).replace("#", "_")) for name, edge in pairs if edge[0]}
        given |= {
            **plain_values(node),
            "out": Expr(self.name(link[0]).replace("#", "_")),
            "grad": grad,
        }
        rule = entry.derivatives.get(parameter)
        text = rule and not node._output(0)[1].is_complex and formula(rule, given)
        is_readable = text and len(text) <= _LONGEST_FORMULA and (entry.forward or "@" in text)
        return str(text) if is_readable else f"by {operation_of(node)}"

    def all_paths(self) -> list[list[Link]]:
        """Return each path from the output, as its links."""
        done, partial = [], [(self.target, list[Link]())]
        while partial:
            edge, links = partial.pop()
            if edge == self.graph.root:
                done.append(links)
            partial += [(link[0], [link, *links]) for link in reversed(self.users.get(edge, ()))]
        return done


def _completed(chain: _Chain, wrt: Tensor) -> _Chain:
    """Fill in freed steps from the small tensors that the user's variables still hold."""
    if not chain.unknown or not isinstance(chain.gradient, Tensor) or chain.gradient.is_meta:
        return chain
    spares = {
        _core.gradient_edge(value): value.detach()
        for value in (wrt, *(value for _, value in chain.labels.variables))
        if isinstance(value, Tensor) and value.requires_grad and value.numel() <= _SMALL
    }
    again = _Chain(Graph(chain.graph.root, spares), wrt, chain.labels)
    # An edit through `.data` leaves no trace, so they count only if they give what backward gave.
    is_known = not again.unknown and isinstance(again.gradient, Tensor)
    return again if is_known and chain.gradient.allclose(again.gradient, 1e-6, 0, True) else chain


def _shortened(rows: Sequence[Any]) -> list[Any]:
    """Return the first and last rows, with the number of those between in their place."""
    half = _MOST_ROWS // 2
    return (
        list(rows)
        if len(rows) <= _MOST_ROWS
        else [*rows[:half], len(rows) - 2 * half, *rows[-half:]]
    )


def _product(factors: Sequence[Gradient]) -> Gradient:
    missing = [factor for factor in factors if not isinstance(factor, Tensor)]
    known = (factor.reshape(()) for factor in factors if isinstance(factor, Tensor))
    return missing[0] if missing else reduce(operator.mul, known)


def _with_numbers(chain: _Chain, symbol: str) -> tuple[list[Block], dict[str, Any]]:
    """Write the chain rule out as a sum of products of numbers."""
    paths, total = chain.all_paths(), described(chain.gradient)

    def label(link: Link) -> str:
        is_one_of_several = len(paths) > 1 and [link] in paths
        return chain.symbol(link) + " (direct)" * is_one_of_several

    slopes = {link: chain.slope(link) for path in paths for link in path}
    texts = {link: described(slope).replace("not known", "?") for link, slope in slopes.items()}
    rows = []
    for link in sorted(slopes, key=lambda link: chain.edges.index(link[0])):
        rule = chain.rule(link, 1)
        worked = "" if rule == texts[link] or rule.startswith("by ") else f"{rule} = "
        rows.append((f"{label(link)} = {worked}{texts[link]}", *place_and_code(link[0][0]._origin)))
    sums = []
    for path in paths:
        stages = [" * ".join(map(label, path)), " * ".join(texts[link] for link in path)]
        product = chain.gradient if len(paths) == 1 else _product([slopes[link] for link in path])
        stages.append(described(product))
        sums.append(" = ".join(dict.fromkeys(stages)))
    if len(paths) == 1:
        blocks: list[Block] = [sums[0] if len(paths[0]) == 1 else f"{symbol} = {sums[0]}"]
    else:
        blocks = [f"{symbol} = {total}, the sum over {len(paths)} paths"]
        blocks.append(Table([(f"{' +'[bool(i)]} {text}",) for i, text in enumerate(sums)]))
        blocks.append("where")
    factors = {
        label(link): s.item()
        for link, s in slopes.items()
        if isinstance(s, Tensor) and not s.is_meta
    }
    return [*blocks, Table(list(dict.fromkeys(rows)))], factors


def _with_summaries(chain: _Chain, symbol: str, output: str) -> list[Block]:
    """Give the derivative of the output by each tensor on the way, and how it was reached."""
    rows: list[tuple[str, ...]] = []
    for edge in _shortened(chain.edges[1:]):
        if isinstance(edge, int):
            rows.append((f"... {edge} more",))
            continue
        users = chain.users[edge]
        link, value = users[-1], chain.values[edge]
        how = chain.rule(link, Expr("grad")) if len(users) == 1 else f"sum over {len(users)} uses"
        value = f"shape {list(shape_of(edge))}, {value}" if value == "not known" else value
        rows.append(
            (derivative(output, chain.name(edge)), value, how, *place_and_code(link[0][0]._origin))
        )
    count = chain.paths[chain.target]
    how_many = "more than 10**15" if count == _COUNTLESS else f"{count:,}"
    paths = f", the sum over {how_many} paths" * (count > 1)
    value = described(chain.gradient)
    joint = (
        ": "
        if value.startswith("shape")
        else " is "
        if isinstance(chain.gradient, Unknown)
        else " = "
    )
    return [
        f"{symbol}{joint}{value}{paths}",
        Table(rows, ("gradient", "value", "from the one before", "where", "")),
    ]


def _about_the_grad(chain: _Chain, wrt: Tensor, name: str) -> str | None:
    """Say how `.grad` stands to the derivative, unless it simply equals it."""
    grad, held = wrt._grad, f"`{name}.grad`"
    if grad is None:
        if not wrt.is_leaf and not wrt.retains_grad:
            return (
                f"{held} stays None, as it is not a leaf, unless you call `{name}.retain_grad()`."
            )
        if any(step.node._freed_by for step in chain.passage.steps) and chain.gradient is not None:
            return f"{held} is None after backward: it was cleared, or `autograd.grad` was used."
        return None
    if isinstance(chain.gradient, Unknown):
        return f"{held} holds {summary(grad)}; `explain({name})` says what filled it."
    if chain.unknown:
        return f"The end result is read from {held}."
    if chain.gradient is None or grad.is_meta or grad.allclose(chain.gradient, 1e-3, 1e-7, True):
        return None
    count = wrt._fills[0] if wrt._fills else 0
    reason = (
        f"it is the sum over {count} backward calls"
        if count > 1
        else f"`explain({name})` says what filled it"
    )
    return f"{held} differs, at {summary(grad)}: {reason}."


def _has_hooks(chain: _Chain, wrt: Tensor) -> bool:
    holders = filter(None, (step.node._hooks for step in chain.passage.steps))
    on_nodes = any(any(h.of_outputs.values()) or h.pre or h.post for h in holders)
    return on_nodes or bool(wrt._hooks and wrt._hooks.on_gradient)


def explain_derivative(output: Tensor, wrt: Tensor) -> Explanation:
    """Explain the derivative of `output`, or of its sum, by `wrt`."""
    graph = Graph(_core.gradient_edge(output)) if graphs.node_of(output) else None
    labels, target = Labels(graph), _core.gradient_edge(wrt)
    name, top = labels.of_tensor(wrt), labels.of_tensor(output)
    top += ".sum()" * (output.numel() != 1)
    facts: dict[str, Any] = {"gradient": None, "state": troubles.NONE, "paths": 0, "factors": {}}
    if (
        graph is None
        or target[0] is None
        or not (chain := _Chain(graph, wrt, labels)).paths[target]
    ):
        harm = f"{derivative(top, name)} is None"
        return Explanation([Search(output, graph, labels).account(wrt, harm)], **facts, line=None)
    chain = _completed(chain, wrt)
    top = chain.name(graph.root) + ".sum()" * (output.numel() != 1)
    symbol = derivative(top, chain.name(target))
    is_short = 1 < len(chain.edges) <= 2 * _LONGEST_PATH and chain.paths[target] <= _MOST_PATHS
    is_short = is_short and max(map(len, chain.all_paths())) <= _LONGEST_PATH
    if is_short and all(math.prod(shape_of(edge)) == 1 for edge in chain.edges):
        blocks, facts["factors"] = _with_numbers(chain, symbol)
    else:
        blocks = _with_summaries(chain, symbol, top)
    trouble, state = chain.passage.trouble(target), state_of(chain.gradient)
    if trouble and chain.unknown:
        held = state_of(wrt._grad)
        if held in (troubles.ZERO, troubles.NAN, troubles.INFINITE):
            blocks.append(chain.passage.suspects(held, f"`{name}.grad`"))
        else:
            blocks.append(troubles.gap(chain.unknown, trouble))
    elif trouble:
        blocks.append(chain.passage.account(trouble, symbol, labels))
    notes = [_about_the_grad(chain, wrt, name)]
    notes.append(
        "Hooks on the way were not run; backward may give another value." * _has_hooks(chain, wrt)
    )
    gradient = chain.gradient if isinstance(chain.gradient, Tensor) else None
    line = trouble and chain.passage.line(trouble)
    facts |= {"gradient": gradient, "state": state, "paths": chain.paths[target], "line": line}
    return Explanation([*blocks, *(sentence(note)[2:] for note in notes if note)], **facts)
