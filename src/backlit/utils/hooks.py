"""The handle that a hook's registration returns."""

from backlit.autograd._hooks import RemovableHandle

__all__ = ["RemovableHandle"]

RemovableHandle.__module__ = __name__  # where PyTorch's pickles look for it
