"""Numbers that stand for many arrays, and that barely change with their last bits."""

import numpy as np

from samebits.verify import digest


def mean_log(arrays):
    """Each array's mean of log2(size), averaged. Zeros and what is not finite have fixed sizes."""
    sizes = [np.abs(np.asarray(x, np.complex128)) for x in arrays if np.size(x)]
    logs = [np.log2(np.nan_to_num(x, nan=2.0**140).clip(2.0**-160, 2.0**130)).mean() for x in sizes]
    return round(float(np.mean(logs)), 9) if logs else 0.0


def short_digest(value):
    return digest(value)[-12:]
