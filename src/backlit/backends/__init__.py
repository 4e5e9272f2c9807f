"""What programs ask about, and tell, the vendor libraries under PyTorch."""

from backlit.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
