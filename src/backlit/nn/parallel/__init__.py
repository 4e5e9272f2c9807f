"""Running one model on several devices or processes, each with part of the batch."""

from .data_parallel import DataParallel
from .distributed import DistributedDataParallel
