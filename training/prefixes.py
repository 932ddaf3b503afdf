"""What two runs of tokens have in common."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def shared_length(one: Sequence[int] | NDArray[np.int32], other: Sequence[int] | NDArray[np.int32]) -> int:
    """How many tokens both begin with."""
    length = min(len(one), len(other))
    return int(np.append(np.equal(one[:length], other[:length]), False).argmin())
