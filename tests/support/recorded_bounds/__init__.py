"""Summaries of the trials and error bounds of `check_kernel` and `audit`, on fixed inputs.

A kernel of the zoo misses its bound by far, so it would still fail if the bound were doubled or a
kind of trial were lost. These summaries change with either. After an intended change, record them
again with `python -m recorded_bounds`, in tests/support.
"""

from pathlib import Path

FILE = Path(__file__).parents[2] / "data" / "bounds.json"
