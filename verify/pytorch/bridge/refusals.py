"""How the bridge says no."""


class NotExactError(RuntimeError):
    """An op under `exact()` could round, and the reference does not compute it."""

    __module__ = "samebits.verify"


class Refusal(Exception):
    """The reason alone. The bridge adds the op and the user's line, or lets the op through."""
