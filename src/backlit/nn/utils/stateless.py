"""Where `func.functional_call` was before PyTorch 2."""

from backlit.func import functional_call

__all__ = ["functional_call"]
