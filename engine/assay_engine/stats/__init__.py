"""Intervals, tests and permutation nulls."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
