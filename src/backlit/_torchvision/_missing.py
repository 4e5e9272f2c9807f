"""The errors for the parts of torchvision that the stand-in lacks."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

_SUBMODULES = ("io", "models", "ops", "tv_tensors", "v2")


def not_built(name: str) -> str:
    return (
        f"{name} is not available under backlit. Its stand-in for torchvision has the MNIST, "
        "CIFAR and image-folder datasets, the basic transforms, make_grid and save_image"
    )


def refusing(module: str) -> Callable[[str], NoReturn]:
    """Make a module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        # `from package import module` would replace an AttributeError's message with its own.
        error = ModuleNotFoundError if name in _SUBMODULES else AttributeError
        raise error(not_built(f"{module}.{name}"))

    return refuse


def pillow(module: str = "Image") -> ModuleType:
    try:
        return importlib.import_module(f"PIL.{module}")
    except ModuleNotFoundError as error:
        raise ImportError("torchvision's images need Pillow: pip install pillow") from error
