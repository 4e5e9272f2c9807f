"""Rank 1 fails in the way that the argument names, while rank 0 is busy or waits for it."""

import os
import sys
import time

import torch
import torch.distributed as dist

fault = sys.argv[1] if os.environ["RANK"] == "1" else None
if fault == "raise-early":
    raise ZeroDivisionError
dist.init_process_group()
if fault == "raise":
    raise ZeroDivisionError
if fault:
    sys.exit(3 if fault == "exit" else 0)
if sys.argv[1] != "return":
    time.sleep(600)
dist.all_reduce(torch.ones(1))
