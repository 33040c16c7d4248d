"""The blocks that a launched script runs in, from its import of torch to its end."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import samebits.verify


class Blocks:
    def __init__(self, options: Mapping[str, str]) -> None:
        verify: Any = samebits.verify
        self._signs, self._stack = options.get("signs"), ExitStack()
        self._audit: Any = None
        if "exact" in options:
            self._stack.enter_context(verify.exact(allow_inexact="allow_inexact" in options))
        if "audit" in options:
            self._audit = self._stack.enter_context(verify.audit())
        if "record" in options:
            self._stack.enter_context(verify.record(options["record"]))

    def close(self, error: BaseException | None) -> bool:
        """False if there was an audit, and it did not pass: one that checked nothing did not."""
        is_clean = error is None or (isinstance(error, SystemExit) and error.code in (None, 0))
        if error is None or is_clean:
            self._stack.close()
        else:
            self._stack.__exit__(type(error), error, error.__traceback__)
        if self._signs and is_clean:
            from samebits.verify.matrix import signs

            signs.write(Path(self._signs))
        if self._audit is None:
            return True
        print(self._audit, file=sys.stderr)
        return bool(self._audit.passed)
