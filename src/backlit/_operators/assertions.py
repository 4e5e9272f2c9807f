"""The assertions that libraries use in place of `assert`, which PyTorch's tracers cannot follow."""

from collections.abc import Callable
from typing import Any

Message = Callable[[], str] | None


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: Any, message: Message) -> None:
    if not cond:
        raise error_type(message() if message else "Expected cond to be True, but got False.")


def _check(cond: Any, message: Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Any, message: Message = None) -> None:
    _check_with(error_type, cond.all(), message)
