"""Autocast: an interceptor that casts the inputs of some operators to the precision they need."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import backlit
from backlit import Tensor, _core
from backlit._operators.interception import handlers, intercepting

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_HALVES = (backlit.bfloat16, backlit.float16)
_DEFAULT_DTYPES = {"cpu": backlit.bfloat16, "cuda": backlit.float16}

# Products run in half precision, and what would lose too much there runs in float32. All other
# operators follow their inputs. The names are those of primitives, without a leading underscore.
_NARROWED = {"addmm", "attention", "baddbmm", "bmm", "convolution", "dot", "mm", "mv", "prelu"}
_WIDENED_EVERYWHERE = {
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cdist", "cross_entropy",
    "huber_loss", "mse_loss", "nll_loss", "nll_loss2d", "prod", "smooth_l1_loss",
    "soft_margin_loss", "linalg", "fft", "matrix_exp",
}  # fmt: skip
_WIDENED_ON_CUDA = {
    "acos", "asin", "cosh", "cumprod", "cumsum", "erfinv", "exp", "expm1", "group_norm",
    "layer_norm", "log", "log10", "log1p", "log2", "log_softmax", "logsumexp", "pow", "reciprocal",
    "rsqrt", "sinh", "softmax", "softplus", "sum", "tan",
}  # fmt: skip
_WIDENED = {"cpu": _WIDENED_EVERYWHERE, "cuda": _WIDENED_EVERYWHERE | _WIDENED_ON_CUDA}


class _Settings(threading.local):
    def __init__(self) -> None:
        self.enabled = dict.fromkeys(_DEFAULT_DTYPES, False)
        self.dtypes = dict(_DEFAULT_DTYPES)
        self.outer: list[tuple[bool, Any, Any]] = []  # what each open block must put back


_settings = _Settings()


def is_autocast_available(device_type: str) -> bool:
    """Say whether autocast knows this kind of device."""
    return device_type in _DEFAULT_DTYPES


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Say whether this thread is inside an enabled `autocast` for this kind of device."""
    return _settings.enabled.get(device_type, False)


def get_autocast_dtype(device_type: str) -> Any:
    """Return the half type that autocast uses on this kind of device."""
    return _settings.dtypes[device_type]


def get_autocast_cpu_dtype() -> Any:
    """The older spelling of `get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> Any:
    """The older spelling of `get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")


def is_autocast_cpu_enabled() -> bool:
    """The older spelling of `is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def cast_inputs_of(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Cast as autocast now would for an operator. It serves composites that check dtypes first."""
    if not _settings.outer:
        return args
    for device_type, enabled in _settings.enabled.items():
        if enabled and name in _NARROWED:
            args = _cast(args, device_type, _settings.dtypes[device_type])
        elif enabled and name in _WIDENED[device_type]:
            args = _cast(args, device_type, backlit.float32)
    return args


def _cast(value: Any, device_type: str, dtype: Any) -> Any:
    if isinstance(value, Tensor):
        eligible = value.is_floating_point() and value.dtype is not backlit.float64
        return value.to(dtype) if eligible and value.device.type == device_type else value
    if isinstance(value, dict):
        return {key: _cast(item, device_type, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast(item, device_type, dtype) for item in value)
    return value


def _handle(op: _core.Operator, args: tuple[Any, ...]) -> Any:
    if not op.mutates:
        args = cast_inputs_of(op.entry.name.lstrip("_"), args)
    return op(*args)


class autocast(contextlib.ContextDecorator):
    """Inside it, products run in `dtype` (by default bfloat16 on the CPU) and losses in float32.

    It applies to this thread, and leaves float64 and in-place operators alone. Wrap the forward
    pass and the loss, not `backward()`. `cache_enabled` is a hint that changes nothing.
    """

    def __init__(
        self,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"device_type is a string, as in device.type, not {device_type!r}")
        self.device = device_type.partition(":")[0]
        if not is_autocast_available(self.device):
            raise RuntimeError(f"unsupported autocast device_type {device_type!r}: use cpu or cuda")
        self.fast_dtype = dtype or get_autocast_dtype(self.device)
        obstacle = None
        if enabled and self.device == "cuda" and not backlit.cuda.is_available():
            obstacle = "CUDA is not available"
        elif enabled and self.device == "cpu" and self.fast_dtype not in _HALVES:
            obstacle = f"CPU autocast is to bfloat16 or float16, not {self.fast_dtype}"
        if obstacle:
            warnings.warn(f"{obstacle}. Disabling autocast.", stacklevel=2)
        self._enabled = enabled and not obstacle

    def __enter__(self) -> "autocast":
        scope = contextlib.ExitStack()
        if self._enabled and _handle not in handlers():
            scope.enter_context(intercepting(_handle))
        enabled, dtypes = _settings.enabled, _settings.dtypes
        _settings.outer.append((enabled[self.device], dtypes[self.device], scope))
        enabled[self.device], dtypes[self.device] = self._enabled, self.fast_dtype
        return self

    def __exit__(self, *exception: object) -> None:
        _settings.enabled[self.device], _settings.dtypes[self.device], scope = _settings.outer.pop()
        scope.close()


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: Any = None
) -> Any:
    """Decorate a `Function`'s forward. With `cast_inputs` it runs in that dtype, not autocast's."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        if enabled and cast_inputs is not None:
            args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
        ctx._autocast = autocast(device_type, enabled=enabled and cast_inputs is None)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a `Function`'s backward, to run under the autocast that `custom_fwd` ran under."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *grads)

    return backward
