"""Logging for TensorBoard, through the tensorboardX package."""

from backlit.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
