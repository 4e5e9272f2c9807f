"""Linear algebra on batches of real or complex matrices."""

from .._devices.matrices import LinAlgError
from ._decompositions import *
from ._norms import *
from ._products import *
from ._solving import *
