"""Reads a time limit, for the command line and for pytest's options."""

import argparse
import math
from contextlib import suppress


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")
