"""What the built-in distributions share: stored parameters, expansion, and probs or logits."""

from __future__ import annotations

import operator
from typing import Any, ClassVar, Self

from backlit import Size, Tensor
from backlit.distributions import constraints
from backlit.distributions._formulas import softplus
from backlit.distributions.distribution import Distribution, Shape
from backlit.distributions.utils import (
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)

Parameter = Tensor | float
_PACKAGE = "backlit.distributions."


def delegated(path: str) -> Any:
    """A property that reads a dotted path, such as a parameter of a wrapped distribution."""
    return property(operator.attrgetter(path))


class BuiltIn(Distribution):
    """A distribution whose attributes say how it expands, so that `expand` is written once."""

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        built_in = next(c for c in type(self).__mro__ if c.__module__.startswith(_PACKAGE))
        new = self._get_checked_instance(built_in, _instance)
        new._batch_shape = Size(batch_shape)
        for name, part in vars(self).items():
            if name not in vars(new):
                vars(new)[name] = self._expanded(name, part, tuple(batch_shape))
        return new

    def _expanded(self, name: str, part: Any, batch_shape: tuple[int, ...]) -> Any:
        """An attribute for the new batch. Parameters and wrapped distributions have the old."""
        old = len(self._batch_shape)
        if isinstance(part, Distribution):
            return part.expand(batch_shape + tuple(part.batch_shape[old:]))
        if isinstance(part, Tensor) and name in self.arg_constraints:
            return part.expand(batch_shape + tuple(part.shape[old:]))
        return part

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """Possible values, given along dimension 0, in the shape of `enumerate_support`."""
        values = values.reshape(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values


class ElementwiseFamily(BuiltIn):
    """A distribution over numbers, whose parameters broadcast to give the batch."""

    def __init__(self, validate_args: bool | None, **parameters: Parameter) -> None:
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        super().__init__(tensors[0].shape, validate_args=validate_args)


def _one_of(probs: Any, logits: Any) -> tuple[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError("Either `probs` or `logits` must be specified, but not both.")
    return ("probs", probs) if logits is None else ("logits", logits)


class _Odds(BuiltIn):
    """Takes `probs` or `logits`, and works out the other when it is first read."""

    _given: str
    _is_binary: ClassVar[bool]

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """Log-odds of success, or normalised log-probabilities of the categories."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def _param(self) -> Tensor:
        return getattr(self, self._given)

    param_shape = delegated("_param.shape")


class BinaryOdds(_Odds, ElementwiseFamily):
    """A distribution built on trials that succeed or fail."""

    _is_binary = True
    arg_constraints: ClassVar[Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
        **others: Parameter,
    ) -> None:
        self._given, odds = _one_of(probs, logits)
        super().__init__(validate_args, **others, **{self._given: odds})

    def _log_odds_of(self, successes: Parameter, failures: Parameter) -> Tensor:
        """The log-probability of one sequence with so many successes and failures."""
        logits = self.logits
        return -(successes * softplus(-logits) + failures * softplus(logits))


class CategoricalOdds(_Odds):
    """A distribution built on a choice among the categories along the last dimension."""

    _is_binary = False
    arg_constraints: ClassVar[Any] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }

    def __init__(
        self,
        probs: Tensor | None,
        logits: Tensor | None,
        validate_args: bool | None,
        *,
        vector_valued: bool,
    ) -> None:
        self._given, odds = _one_of(probs, logits)
        if odds.dim() < 1:
            raise ValueError(
                f"`{self._given}` needs a last dimension for the categories, but is 0-d"
            )
        total = odds.sum(-1, keepdim=True) if logits is None else odds.logsumexp(-1, keepdim=True)
        setattr(self, self._given, odds / total if logits is None else odds - total)
        super().__init__(odds.shape[:-1], odds.shape[-1:] if vector_valued else (), validate_args)
