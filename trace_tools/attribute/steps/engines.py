"""The ranges that vLLM and SGLang put around each step, and what their names say of the batch.

execute_new_2_cached_30                                         vLLM, at first: new and running requests
execute_context_2(900)_generation_30(30)                        later: requests (tokens) in prefill and in decode
execute_930_context_2(sq900sk900...)_generation_30(sq30sk...)   with detailed annotations, also in SGLang
step[DECODE bs=32], step[EXTEND bs=2 toks=900], step[idle]      SGLang, at first in lower case
step[DRAFT_LOOP raw_bs=3 bs=4 topk=1]                           SGLang's draft model, within a step
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.steps.marked import StepRanges, by_start, step_ranges, with_duration
from trace_tools.attribute.steps.work import LaunchWork
from trace_tools.attribute.timeline.launches import processes
from trace_tools.attribute.timeline.nesting import concatenate, innermost, select
from trace_tools.model.trace import CpuEvents, Role
from trace_tools.util.arrays import groups

_COUNT = r"(\d{1,9})"
_TOKENS = rf"(?:\((?:(?:sq)?{_COUNT})?[^()]*\))?"
_NEW_AND_CACHED = re.compile(rf"execute_new_{_COUNT}_cached_{_COUNT}")
_CONTEXT_AND_GENERATION = re.compile(
    rf"execute_(?:\d+_)?context_{_COUNT}{_TOKENS}_generation_{_COUNT}{_TOKENS}(?:[_ ].*)?"
)
_SGLANG = re.compile(rf"step\[([A-Za-z]\w*)(?:(?: raw_bs=\d+)? bs={_COUNT}(?: .*)?)?\]")
_SGLANG_TOKENS = re.compile(rf" (?:toks|ext|dec)={_COUNT}")
_SGLANG_KINDS = {
    **dict.fromkeys(("EXTEND", "PREFILL", "SPLIT_PREFILL", "DLLM_EXTEND"), "prefill"),
    **dict.fromkeys(("DECODE", "TARGET_VERIFY", "VERIFY"), "decode"),
    "MIXED": "mixed",
    **dict.fromkeys(("IDLE", "PREBUILT"), "idle"),
}
#: In speculative decoding a small model runs before or after the real one, as part of the same step.
_DRAFT = "draft"
_DUMMY = "dummy"


class EngineBatch(NamedTuple):
    #: `prefill`, `decode` or `mixed`; or `idle` or `dummy` for a step without requests.
    kind: str
    #: The number of requests.
    size: int
    #: How many tokens the model is run on, or 0 where the name does not say.
    tokens: int = 0

    @property
    def title(self) -> str:
        return f"{self.kind} bs={self.size}" if self.size else self.kind


def parse_batch(name: str) -> EngineBatch | None:
    if found := _NEW_AND_CACHED.fullmatch(name):
        return _vllm_batch(int(found[1]), int(found[2]), 0)
    if found := _CONTEXT_AND_GENERATION.fullmatch(name):
        prefills, prefill_tokens, decodes, decode_tokens = (int(number or 0) for number in found.groups())
        return _vllm_batch(prefills, decodes, prefill_tokens + decode_tokens)
    if found := _SGLANG.fullmatch(name):
        mode = found[1].upper()
        known = _DRAFT if mode.startswith("DRAFT") else _SGLANG_KINDS.get(mode)
        if known == "idle" or found[2]:
            size, tokens = int(found[2] or 0), sum(map(int, _SGLANG_TOKENS.findall(name)))
            return EngineBatch(known or mode.lower(), size, tokens or (size if mode == "DECODE" else 0))
    return None


def _vllm_batch(prefills: int, decodes: int, tokens: int) -> EngineBatch:
    kind = "mixed" if prefills and decodes else "prefill" if prefills else "decode" if decodes else "idle"
    return EngineBatch(kind, prefills + decodes, tokens)


def is_engine_range(name: str) -> bool:
    return name.startswith(("execute_", "step[")) and parse_batch(name) is not None


def engine_steps(work: LaunchWork) -> tuple[StepRanges, list[EngineBatch]] | None:
    """The steps and what each works on, or None if no engine marked any.

    The engines close their range before they sample, so a step lasts until the next of its process begins. The last
    ends when its process last launched something.
    """
    trace = work.trace
    ranges, calls, process = work.named(Role.RANGE, is_engine_range), trace.calls, processes(trace)
    if not len(ranges):
        return None
    batches = {name: batch for name in set(ranges.name.tolist()) if (batch := parse_batch(trace.names[name]))}
    dummies = _dummy_passes(work, ranges)
    # A draft model's ranges begin no step, unless there is nothing else.
    beginning = [name for name, batch in batches.items() if batch.kind != _DRAFT] or list(batches)
    ranges = by_start(concatenate([select(ranges, np.isin(ranges.name, beginning)), dummies]))
    end = ranges.start + ranges.duration
    is_outermost = np.zeros(len(ranges), bool)
    for number, rows in groups(process[ranges.thread]):
        # One step may have two ranges, one inside the other.
        reach = np.maximum.accumulate(end[rows])
        rows = rows[np.append(True, reach[1:] > reach[:-1])]
        is_outermost[rows] = True
        last_call = (calls.start + calls.duration).max(where=process[calls.thread] == number, initial=reach[-1])
        end[rows] = np.append(ranges.start[rows[1:]], last_call)
    steps = by_start(with_duration(ranges, end - ranges.start), is_outermost)
    described = [batches.get(name, EngineBatch(_DUMMY, 0)) for name in steps.name.tolist()]
    return step_ranges(trace, work.launches, steps), described


def _dummy_passes(work: LaunchWork, ranges: CpuEvents) -> CpuEvents:
    """A nameless range for each replay of a step's graph that comes in no step's range.

    A data-parallel rank with no requests runs the model all the same, as the other ranks need its experts.
    """
    launches, replays, calls = work.launches, work.replays, work.trace.calls
    held_by = innermost(ranges, launches.thread[replays.launch], launches.time[replays.launch])
    # Only a graph that is a whole step counts: one that is the only replay in its range.
    is_whole_step = (held_by >= 0) & (np.bincount(held_by + 1)[held_by + 1] == 1)
    is_dummy = (held_by < 0) & np.isin(replays.graph, replays.graph[is_whole_step])
    call = launches.call[replays.launch[is_dummy]]
    call = call[call >= 0]
    call = call[calls.start[call] > ranges.start.min()]  # An earlier one may be of a step that began before the trace.
    nothing = np.full(len(call), -1)
    return CpuEvents(calls.start[call], calls.duration[call], calls.thread[call], *[nothing] * 4)
