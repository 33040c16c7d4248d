"""Faults to patch in, by the pattern of the gates that must see them. A file for each area."""

import numpy as np


def flipped(array, bit=0):
    array = np.asarray(array)
    return np.asarray(array.view(f"u{array.itemsize}") ^ (1 << bit)).view(array.dtype)


def after(patch, owner, name, change):
    """Pass what `owner.name` returns, and its arguments, through `change`."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *a, **k: change(original(*a, **k), *a))
