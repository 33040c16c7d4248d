"""How this pytest was started, so that another can be started the same way."""

import os
import sys
from dataclasses import dataclass, field

import pytest


@dataclass(frozen=True)
class Launch:
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    path: list[str] = field(default_factory=lambda: [str(entry) for entry in sys.path])


_LAUNCH = pytest.StashKey[Launch]()


def remember(config: pytest.Config) -> Launch:
    """As it was at the first call, which comes before a conftest or a test can change it."""
    return config.stash.setdefault(_LAUNCH, Launch())
