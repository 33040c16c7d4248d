"""Keeping users' text as text."""

import re

# Controls but for tab and newline, marks that reorder text, lone surrogates and non-characters.
_UNSEEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """With escapes for the characters that XML forbids, or that would hide or reorder others."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
