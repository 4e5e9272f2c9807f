"""PyTorch's `SummaryWriter`, on top of tensorboardX's."""

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from backlit import Tensor


def _import_tensorboardx() -> ModuleType:
    hidden = "torch" not in sys.modules
    if hidden:  # it would import PyTorch if it could, just for a type annotation
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import tensorboardX
    except ModuleNotFoundError as error:
        raise ImportError("SummaryWriter needs tensorboardX: pip install tensorboardX") from error
    finally:
        if hidden:
            del sys.modules["torch"]
    return tensorboardX


_Writer: Any = _import_tensorboardx().SummaryWriter


def _with_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if narrow else value).numpy(force=True)
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_arrays, value))
    return value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def add(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(self, *_with_arrays(args), **_with_arrays(kwargs))

    return add


class SummaryWriter(_Writer):
    """Writes scalars, histograms, images, text and more to `log_dir`, by default under runs/."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        folder = os.fspath(log_dir) if log_dir else None
        super().__init__(folder, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        """Return the folder that the events go to."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number. Either style of record shows the same in TensorBoard."""
        if double_precision:
            raise NotImplementedError("add_scalar(double_precision=True) is not built")
        super().add_scalar(tag, _with_arrays(scalar_value), _with_arrays(global_step), walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log a run's settings together with its results."""
        if hparam_domain_discrete:
            raise NotImplementedError("add_hparams(hparam_domain_discrete=...) is not built")
        super().add_hparams(_numbers(hparam_dict), _numbers(metric_dict), run_name, global_step)

    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not built: it needs TorchScript's tracer."""
        raise NotImplementedError("SummaryWriter.add_graph is not built: it needs TorchScript")


def _numbers(values: dict[str, Any]) -> dict[str, Any]:
    return {key: v.item() if isinstance(v, Tensor) else v for key, v in values.items()}


for _name in dir(_Writer):
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(_Writer, _name)))
