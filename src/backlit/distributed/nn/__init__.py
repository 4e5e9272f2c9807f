"""Communication that is part of the graph."""

from . import functional
from .functional import *
