"""Sets of values: what a parameter may be, and where a distribution's samples lie."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import backlit
from backlit import Tensor


class Constraint:
    """A set of values. One value spans the last `event_dim` dimensions of a tensor."""

    is_discrete: Any = False
    event_dim: Any = 0

    def check(self, value: Tensor) -> Tensor:
        """For each value in the batch, whether it lies in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def __repr__(self) -> str:
        return f"{type(self).__name__.lstrip('_')}()"


class _Fixed(Constraint):
    """A set without parameters, defined by its test."""

    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
    ) -> None:
        self._name, self._test = name, test
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return self._name.title().replace("_", "") + "()"

    def __reduce__(self) -> str:
        return self._name  # copies and pickles are the module's one instance


class _Dependent(Constraint):
    """Stands for a set that is known only once the parameters are."""

    def __init__(
        self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented
    ) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**{**vars(self), **traits})

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked: ask an instance for its own")


class _DependentProperty(property, _Dependent):
    """A property that reads as `dependent` on the class. Decorates with or without arguments."""

    def __init__(self, fn: Callable | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable) -> _DependentProperty:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: object) -> bool:
    """Whether `constraint` only stands for a set that depends on parameters."""
    return isinstance(constraint, _Dependent)


class _Bounded(Constraint):
    """Numbers within bounds. Each subclass names its bounds, with the comparison each must pass."""

    _comparisons: ClassVar[dict[str, Callable]]
    lower_bound: Any
    upper_bound: Any

    def __init__(self, *bounds: Any, **named: Any) -> None:
        given = dict(zip(self._comparisons, bounds, strict=False), **named)
        if len(bounds) + len(named) != len(given) or given.keys() != self._comparisons.keys():
            raise TypeError(f"{type(self).__name__[1:]} takes {' and '.join(self._comparisons)}")
        vars(self).update(given)

    def check(self, value: Tensor) -> Tensor:
        tests = [compare(value, getattr(self, name)) for name, compare in self._comparisons.items()]
        if self.is_discrete:
            tests.append(value % 1 == 0)
        return functools.reduce(operator.and_, tests)

    def __repr__(self) -> str:
        bounds = ", ".join(f"{name}={getattr(self, name)}" for name in self._comparisons)
        return f"{type(self).__name__[1:]}({bounds})"


class _GreaterThan(_Bounded):
    """Numbers above `lower_bound`."""

    _comparisons: ClassVar = {"lower_bound": operator.gt}


class _GreaterThanEq(_Bounded):
    """Numbers from `lower_bound` up."""

    _comparisons: ClassVar = {"lower_bound": operator.ge}


class _LessThan(_Bounded):
    """Numbers below `upper_bound`."""

    _comparisons: ClassVar = {"upper_bound": operator.lt}


class _Interval(_Bounded):
    """Numbers from `lower_bound` to `upper_bound`, both included."""

    _comparisons: ClassVar = {"lower_bound": operator.ge, "upper_bound": operator.le}


class _HalfOpenInterval(_Bounded):
    """Numbers from `lower_bound` up to, but not including, `upper_bound`."""

    _comparisons: ClassVar = {"lower_bound": operator.ge, "upper_bound": operator.lt}


class _IntegerInterval(_Bounded):
    """Whole numbers from `lower_bound` to `upper_bound`, both included."""

    _comparisons = _Interval._comparisons
    is_discrete = True


class _IntegerGreaterThan(_Bounded):
    _comparisons = _GreaterThanEq._comparisons
    is_discrete = True


class _Multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete = True
    event_dim = 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _IndependentConstraint(Constraint):
    """Takes `reinterpreted_batch_ndims` more dimensions as one value, all of which must pass."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.dim() < self.event_dim:
            raise ValueError(f"Expected value.dim() >= {self.event_dim} but got {value.dim()}")
        passed = self.base_constraint.check(value)
        ndims = self.reinterpreted_batch_ndims
        return passed.flatten(-ndims).all(-1) if ndims else passed

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """Values that lie in the support of every component of a mixture."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Cat(Constraint):
    """One constraint for each consecutive piece, of the given `lengths`, along `dim`."""

    def __init__(
        self, cseq: Iterable[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return backlit.cat([part.check(piece) for part, piece in pieces], self.dim)


class _Stack(Constraint):
    """One constraint for each index along `dim`."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        inner = max(part.event_dim for part in self.cseq)
        self.event_dim = inner + (dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        pieces = zip(self.cseq, value.unbind(self.dim), strict=True)
        return backlit.stack([part.check(piece) for part, piece in pieces], self.dim)


def _is_boolean(value: Tensor) -> Tensor:
    return (value == 0) | (value == 1)


def _is_simplex(value: Tensor) -> Tensor:
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-6)


def _is_square(value: Tensor) -> Tensor:
    return value.new_full(value.shape[:-2], value.shape[-2] == value.shape[-1], dtype=backlit.bool)


def _is_symmetric(value: Tensor) -> Tensor:
    if value.shape[-2] != value.shape[-1]:
        return _is_square(value)
    return backlit.isclose(value, value.mT, atol=1e-6).flatten(-2).all(-1)


def _is_lower_triangular(value: Tensor) -> Tensor:
    return (value.tril() == value).flatten(-2).all(-1)


def _is_lower_cholesky(value: Tensor) -> Tensor:
    return _is_lower_triangular(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(value: Tensor) -> Tensor:
    passed = _is_symmetric(value)
    return backlit.linalg.cholesky_ex(value).info == 0 if passed._all_members().all() else passed


def _is_positive_semidefinite(value: Tensor) -> Tensor:
    passed = _is_symmetric(value)
    return (backlit.linalg.eigvalsh(value) >= 0).all(-1) if passed._all_members().all() else passed


dependent = _Dependent()
dependent_property: Any = _DependentProperty
independent = _IndependentConstraint
cat = _Cat
stack = _Stack
greater_than = _GreaterThan
greater_than_eq = _GreaterThanEq
less_than = _LessThan
interval = _Interval
half_open_interval = _HalfOpenInterval
integer_interval = _IntegerInterval
multinomial = _Multinomial

real = _Fixed("real", lambda value: value == value)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
nonnegative_integer = _IntegerGreaterThan(0)
positive_integer = _IntegerGreaterThan(1)
boolean = _Fixed("boolean", _is_boolean, is_discrete=True)
one_hot = _Fixed(
    "one_hot", lambda value: _is_boolean(value).all(-1) & (value.sum(-1) == 1), 1, is_discrete=True
)
simplex = _Fixed("simplex", _is_simplex, 1)
square = _Fixed("square", _is_square, 2)
symmetric = _Fixed("symmetric", _is_symmetric, 2)
lower_triangular = _Fixed("lower_triangular", _is_lower_triangular, 2)
lower_cholesky = _Fixed("lower_cholesky", _is_lower_cholesky, 2)
positive_definite = _Fixed("positive_definite", _is_positive_definite, 2)
positive_semidefinite = _Fixed("positive_semidefinite", _is_positive_semidefinite, 2)
