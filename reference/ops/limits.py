"""Limits of binary32 that formulas compare with."""

INFINITY = float("inf")
SMALLEST_NORMAL = float.fromhex("0x1p-126")
