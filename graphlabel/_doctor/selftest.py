"""Captures, replays and profiles a graph whose right labels can be told from the times alone."""

from __future__ import annotations

import warnings
from pathlib import Path

import msgspec
import torch

from graphlabel._api.capture import capture
from graphlabel._api.profile import profile
from graphlabel._core.label import label
from graphlabel._doctor.facts import SelfTest
from graphlabel._doctor.spins import CYCLES, REPLAYS, judge
from graphlabel._torch_private.tools import spin
from trace_tools.api import summarize


class _SimulatedNote(msgspec.Struct):
    simulated: str | None = None


def _step(source: torch.Tensor, target: torch.Tensor, side: torch.cuda.Stream) -> None:
    main = torch.cuda.current_stream()
    with label("first"):
        spin(CYCLES["first"])
    with label("outer"):
        with label("inner"):
            spin(CYCLES["outer/inner"])
        spin(CYCLES["outer"])
    with label("copy"):  # A driver may show it as a copy, as a kernel, or as two events.
        target.copy_(source)
    with label("fork"):
        side.wait_stream(main)
        with label("side"), torch.cuda.stream(side):
            spin(CYCLES["fork/side"])
        with label("main"):
            spin(CYCLES["fork/main"])
        main.wait_stream(side)
    with label("last"):
        spin(CYCLES["last"])


def self_test(trace: Path) -> SelfTest:
    source, target = torch.ones(1024).cuda(), torch.zeros(1024).cuda()
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    _step(source, target, side)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with capture(name="self-test") as graph:
            _step(source, target, side)
        for _ in range(REPLAYS):  # The clock of an idle GPU takes a while to rise.
            graph.replay()
        torch.cuda.synchronize()
        with profile(trace):
            for _ in range(REPLAYS):
                graph.replay()
    summary = summarize(trace)
    result = judge({"/".join(row.path): (row.self_events, row.self_ns) for row in summary.labels}, summary.sources)
    if result.status == "failed":
        ours = [str(warning.message) for warning in caught if str(warning.message).startswith("graphlabel")]
        result.detail = ". ".join(
            text.rstrip(".") for text in [result.detail, *ours, *(w.message for w in summary.warnings)]
        )
    result.simulated = msgspec.json.decode(trace.read_bytes(), type=_SimulatedNote).simulated
    return result
