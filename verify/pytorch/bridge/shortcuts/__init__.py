"""Runs long sequences of small ops as a few kernels, with the bits that the ops give one by one.

Each shortcut copies a sequence from PyTorch's own code, so it is taken only on a series of PyTorch
where the gate `exact.shortcuts` has passed. It is also taken only if nothing else could see the
ops, so `record` and `audit` always get them one by one.
"""
