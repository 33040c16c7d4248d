"""Arguments and errors that commands share."""

import argparse
import difflib
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path


class UsageError(Exception):
    """Bad usage or input. The message is all that the user sees."""


def _count(text: str) -> int | None:
    if text == "auto":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'expected a positive number or "auto", got {text!r}')
    return int(text)


def add_processes(parser: argparse.ArgumentParser, default: int | None = None) -> None:
    text = f"worker processes (default: {default or 'one for each core'})"
    parser.add_argument(
        "-n", dest="processes", metavar="N", type=_count, default=default, help=text
    )


def unknown(what: str, name: str, known: Collection[str]) -> UsageError:
    if len(known) <= 30:
        return UsageError(f"no {what} {name!r}; choose from {', '.join(known)}")
    near = difflib.get_close_matches(name, known, cutoff=0.4)
    return UsageError(f"no {what} {name!r}" + (f"; the nearest are {', '.join(near)}" * bool(near)))


def add_report(parser: argparse.ArgumentParser) -> None:
    text = "where index.html, gates.json and junit.xml go (default: reports)"
    parser.add_argument("--report", metavar="DIR", type=Path, default=Path("reports"), help=text)


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is not a folder" if folder.is_file() else error.strerror
        raise UsageError(f"cannot write the report to {folder}: {reason}") from None


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # A name need not fit the terminal's.
    print(text.encode(encoding, "backslashreplace").decode(encoding))
