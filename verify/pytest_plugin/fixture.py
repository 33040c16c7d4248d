"""What a test sees of the plugin."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samebits.verify.pytest_plugin.checking import Checks


class GoldenBits:
    """The type of the `golden_bits` fixture."""

    def __init__(self, checks: "Checks") -> None:
        self._checks = checks

    def check(self, value: object, name: str | None = None, *, keep_values: bool = False) -> None:
        """Fail the test unless `value` has its golden's bits; under --golden-update, record it.

        `value` is an array, a tensor, a scalar, or a nest of dicts, lists and tuples of them.
        Checks without a name are numbered in their order. With `keep_values` the golden holds
        whole arrays, so that a failure can compare every element.
        """
        __tracebackhide__ = True
        self._checks.check(value, name, keep_values)
