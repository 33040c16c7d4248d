"""A short notation for the events of two runs, A and B, with one line for each event:

    [A|B][*] [step] phase op[@name]: inputs -> outputs [; settings] [# source]

`A` or `B` gives the event to one run only, and `*` marks the event that a test expects to be found.
`{p|q}` is `p` in A and `q` in B. A value is its digest, such as `x`, with the shape (2,) unless one
follows, as in `x[3,4]` or `x[]`. `x'` differs between the runs, `_` is unread, and a value that
starts with `rng` is a generator's state.
"""

import json
import re
from typing import NamedTuple

from samebits.verify.traces import divergence
from samebits.verify.traces.events import GENERATOR, UNREAD, Event, Value
from samebits.verify.traces.training.value_flow import ValueFlow
from samebits.verify.traces.training.windows import EventWindow
from samebits.verify.traces.writing import TraceWriter

_LINE = re.compile(
    r"(?P<run>[AB]?)(?P<mark>\*?) *(?P<step>\d*) *(?P<phase>\w+) (?P<op>[\w.]+)@?(?P<name>[\w.]*):"
    r"(?P<inputs>.*)->(?P<outputs>[^;#]*);? ?(?P<settings>[^#]*)#? ?(?P<source>.*)"
)


class Run(NamedTuple):
    events: list[Event]
    marked: int | None  # The number of the marked event.


def value(word, side="A"):
    name, bracket, sizes = word.replace("'", side).partition("[")
    if name.startswith("rng"):
        return Value(GENERATOR, (), name)
    shape = tuple(json.loads(bracket + sizes)) if bracket else (2,)
    return Value("float32", shape, UNREAD if name == "_" else name)


def run(text, side="A"):
    text = re.sub(r"\{(.*?)\|(.*?)\}", lambda found: found[1 + "AB".index(side)], text)
    events, marked = [], None
    for line in filter(None, map(str.strip, text.splitlines())):
        part = _LINE.fullmatch(line).groupdict()
        if part["run"] in ("", side):
            arrays = [[value(w, side) for w in part[key].split()] for key in ("inputs", "outputs")]
            texts = {key: part[key].strip() for key in ("name", "settings", "source")}
            step = int(part["step"] or 1)
            events.append(Event(step, part["phase"], part["op"], *map(tuple, arrays), **texts))
            marked = len(events) if part["mark"] else marked
    return Run(events, marked)


def flows(a, b):
    x, y = EventWindow(1, a.events), EventWindow(1, b.events)
    return ValueFlow(x, y), ValueFlow(y, x)


def written(path, events, gaps=()):
    with TraceWriter(path, {}) as writer:
        writer.gaps.extend(gaps)
        for event in events:
            writer.write(event)
    return path


def compared(folder, text, sides="AB", gaps=()):
    """The comparison of the two runs' traces. With `sides` of "BA", they change places."""
    paths = (written(folder / side, run(text, side).events, gaps) for side in sides)
    return divergence.compare(*paths)
