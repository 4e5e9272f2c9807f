"""What programs ask about, and tell, the vendor libraries under PyTorch."""

from backlit.backends import cudnn, mps

__all__ = ["cudnn", "mps"]
