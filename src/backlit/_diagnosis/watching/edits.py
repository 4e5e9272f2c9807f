"""Remembers recent in-place edits, so that an error names the first one and the layer behind it."""

from __future__ import annotations

from typing import Any

from ..._core import Node, Operator, Tensor
from ..._types import Origin
from .. import graphs, overwrites
from ..finding import Finding
from .detector import Detector
from .ledger import Ledger

_MOST_EDITS = 1024


class Edits(Detector):
    """A tensor keeps only its last edit, but the first after it was saved is the one to change."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.recent: dict[tuple[int, int], Origin] = {}

    def on_edited(self, op: Operator, args: tuple[Any, ...], target: Tensor) -> None:
        if graphs.history(target) and not target.is_inference():
            if len(self.recent) >= _MOST_EDITS:
                del self.recent[next(iter(self.recent))]
            self.recent[target._storage_id, target._version] = target._last_edit

    def on_asked_overwritten(
        self, answers: list[Finding], tensor: Tensor, node: Node, version: int
    ) -> None:
        edit = tensor._last_edit
        if self.recent.get((tensor._storage_id, tensor._version)) == edit:
            edit = self.recent.get((tensor._storage_id, version + 1), edit)
        layer = self.ledger.layers.get(edit.module)
        answers.append(overwrites.overwritten(tensor, node, edit, layer and layer.made))
