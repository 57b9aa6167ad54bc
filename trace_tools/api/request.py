"""From the keywords of a public function to the options of each stage, and on to what is measured in each file."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.measure import Measured, measure
from trace_tools.analyse.options import EventFilter, MeasureOptions, ViewOptions
from trace_tools.api.jobs import for_each_process
from trace_tools.api.options import BY_KEYWORD, Option
from trace_tools.attribute.load import Labelling
from trace_tools.model.categories import UserRule
from trace_tools.model.numbers import Numbers
from trace_tools.model.recordings import Recordings
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath, TraceFile

T = TypeVar("T")


class Request(Struct, frozen=True):
    labelling: Labelling
    measure: MeasureOptions
    view: ViewOptions

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> Request:
        """Each stage takes the options that it has a field for. Other keywords, such as the trace, are passed over."""
        values = settled(keywords)
        for name in ("steps", "replays", "device"):
            values[name] = None if values[name] is None else Numbers.parse(values[name], f"--{name}")
        for name in ("peak_flops", "peak_bandwidth"):
            values[name] = None if values[name] is None else _rate(values[name], f"--{name.replace('_', '-')}")
        values["category"] = tuple(map(UserRule.parse, values["category"]))
        is_sorted_plainly = values["sort"] not in ("busy", "exposed", "gap", "critical")
        values["plain_table"] = values["auto"] and is_sorted_plainly and not (values["idle"] or values["critical"])
        values["filter"] = build(EventFilter, values)
        view = build(ViewOptions, {**values, "repeats": bool(keywords.get("repeats"))})
        return Request(build(Labelling.of, values), build(MeasureOptions, values), view)


def settled(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Every option's value: checked, with its default if it is not given, and with what other options imply."""
    values = {name: _checked(option, keywords.get(name, option.default)) for name, option in BY_KEYWORD.items()}
    if values["auto"]:
        # Each changes nothing in a trace that has no use for it. But a tree that is turned over names its
        # kernels or ops already, and a pattern is written for names as they are.
        values["repeats"] |= not GROUPINGS[values["by"]].inverted
        values["fold"] |= not values["match"]
    values["roofline"] |= (
        values["by"] == "shape" or values["peak_flops"] is not None or values["peak_bandwidth"] is not None
    )
    return values


def build(stage: Callable[..., T], values: Mapping[str, Any]) -> T:
    return stage(**{name: values[name] for name in inspect.signature(stage).parameters if name in values})


def _checked(option: Option, value: Any) -> Any:
    if value is None:
        return option.default
    if option.choices and value not in option.choices:
        raise InputError(option.keyword, f"{value!r} is not a choice", f"Pass one of {', '.join(option.choices)}")
    if option.least is not None and (not isinstance(value, int) or value < option.least):
        raise InputError(option.keyword, f"{value!r} cannot be used", f"Pass a whole number of {option.least} or more")
    if option.default == ():
        return (value,) if isinstance(value, str) else tuple(value)
    return bool(value) if option.default is False else value


def _rate(value: str | float, flag: str) -> float:
    try:
        rate = float(value)
    except (TypeError, ValueError):
        rate = math.nan
    if not 1 <= rate < math.inf:
        raise InputError(flag, f"{value!r} is no rate", "Give it per second, as in 989e12")
    return rate


def measure_traces(
    traces: StrPath | Sequence[StrPath] | TraceFile, labelling: Labelling, options: MeasureOptions, **running: Any
) -> Recordings[Measured]:
    """`running` is passed on to `for_each_process`."""
    work = partial(measure, options=options)
    return for_each_process(traces, labelling, work, **running)
