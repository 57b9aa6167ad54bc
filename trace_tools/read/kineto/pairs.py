"""Joins `B` and `E` events into complete ones."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from trace_tools.read.kineto.events import AnyEvent, format_time, parse_time
from trace_tools.read.tables import NO_TIME


class PairJoiner:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], list[tuple[int, AnyEvent]]] = defaultdict(list)

    @property
    def seen(self) -> bool:
        return bool(self._open)

    def join(self, events: list[AnyEvent], first_position: int) -> dict[int, int]:
        """Puts the complete event in the place of each `E`. Returns the position of each `B` by that of its `E`."""
        begins = {}
        for index, event in enumerate(events):
            if event.ph == "B":
                event.ts = event.ts and event.ts.copy()  # a Raw would keep its whole chunk alive
                self._open[str(event.pid), str(event.tid)].append((first_position + index, event))
            elif event.ph == "E" and (stack := self._open[str(event.pid), str(event.tid)]):
                begins[first_position + index], begin = stack.pop()
                events[index] = _complete(begin, event)
        return begins

    def unfinished(self) -> list[AnyEvent]:
        return [event for stack in self._open.values() for _, event in stack]


def _complete(begin: AnyEvent, end: AnyEvent) -> AnyEvent:
    start, stop = parse_time(begin.ts), parse_time(end.ts)
    duration = None if NO_TIME in (start, stop) else msgspec.Raw(format_time(stop - start))
    blank = type(begin.args)()
    late = {
        field: value
        for field in begin.args.__struct_fields__
        if (value := getattr(end.args, field, getattr(blank, field))) != getattr(blank, field)
    }
    args = msgspec.structs.replace(begin.args, **late)
    return msgspec.structs.replace(begin, ph="X", dur=duration, args=args)
