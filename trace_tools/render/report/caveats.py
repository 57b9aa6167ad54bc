"""What each warning means for the figures on a page, in words for a reader who has never used graphlabel."""

from __future__ import annotations

from collections.abc import Iterable

from trace_tools.model.warnings import KINDS, TraceWarning
from trace_tools.render.report.page import Json, with_commands
from trace_tools.util.words import counted

_TOO_LOW = "Times here may be too low."
_NO_INNER_NAMES = "The time counts in full, but is not split by the code inside the graph."
_COARSER = "The time counts in full, under a broader label than it could have."
_NO_SHAPES = "{} had no recorded tensor shapes. Rates and limits leave that time out."
_UNREAD = "{} of a device whose events cannot be read. That work is missing here."

#: `{}` stands for what the warning counts, as in "3 replays".
MEANINGS = {
    "truncated": f"{{}} ended early, so the last events are missing. {_TOO_LOW}",
    "repaired_json": "{} had to be repaired. No time is affected, though a name may be spelt a little differently.",
    "unreadable_event": f"{{}} could not be read. {_TOO_LOW}",
    "impossible_event": f"{{}} had an impossible time, and no figure includes that. {_TOO_LOW}",
    "overlong_event": f"{{}} had an end that cannot be true, and no figure includes that. {_TOO_LOW}",
    "whole_graph": "{} got one time for the whole graph. Its kernels and the gaps between them count as one event.",
    "no_cuda_rows": "{} held no GPU work.",
    "no_gpu_events": "{} held no GPU work.",
    "ascend_device": _UNREAD,
    "mtia_device": _UNREAD,
    "missing_launch": "{} had no recorded launch. The time counts in totals, but may lack its label and its step.",
    "shared_correlation": "{} could not be tied to one launch. The time counts in totals, with no label.",
    "unlabelled_graph": f"{{}} of CUDA graphs came with no names for the kernels inside. {_NO_INNER_NAMES}",
    "map_mismatch": f"{{}} of CUDA graphs did not fit the names that came with the trace. {_NO_INNER_NAMES}",
    "pickle_mismatch": f"{{}} of CUDA graphs did not fit the names that came with the trace. {_NO_INNER_NAMES}",
    "borrow_mismatch": f"{{}} of CUDA graphs did not fit the second trace that names come from. {_NO_INNER_NAMES}",
    "borrow_limit": f"{{}} of CUDA graphs could not be compared with the trace that names come from. {_NO_INNER_NAMES}",
    "nothing_to_borrow": f"{{}} of CUDA graphs fitted a second trace that had no names to give. {_NO_INNER_NAMES}",
    "borrow_unconfirmed": (
        "{} ran only once, and may have lost kernels while recording. If so, times are too low, and some names may be "
        "a neighbouring layer's."
    ),
    "damaged_lender": "{} that names come from had damaged records. Some labels may be missing; times are right.",
    "partial_replay": "{} of CUDA graphs lost some kernels while recording. Totals are a little too low, and figures "
    "per step or per replay leave that out.",
    "ambiguous_graph": f"{{}} could be of more than one CUDA graph. {_COARSER}",
    "ambiguous_label": f"{{}} could belong to more than one label. {_COARSER}",
    "search_limit": f"{{}} had too many look-alike kernels to place exactly. {_COARSER}",
    "origin_unknown": "{} had no recorded op or source line. That time is in a row of its own.",
    "no_shapes": _NO_SHAPES,
    "no_nvtx_shapes": _NO_SHAPES,
    "unknown_peak": "{} ran on a card whose limit is not known. There are rates, but no share of the limit.",
    "unreadable_file": "{} could not be read. That work is missing here.",
    "cpu_only_file": "{} had no GPU work, and did not count as a rank.",
    "duplicate_trace": "{} repeated work that another file holds. That work counts once.",
    "other_job": "{} came from another job than the rest, and no figure includes that.",
    "incomplete_rank": "{} ended early. Its rank seems to work and wait less than it did.",
    "no_rank": "{} belonged to no rank of this job. That work is missing here.",
    "rank_taken": "{} had a rank's number that was taken, and got another. Go by the file's name.",
    "unlike_steps": "{} measured another kind of step than the rest, so figures per step do not compare.",
    "unlike_batches": "The traces share no kind of step and batch size, so a change may come from the workload.",
    "unmatched_steps": "{} had no like step in the other trace. The comparison leaves that out.",
    "lost_events": "{} left no record on the GPU. Totals lack that work, and figures per step leave its steps out.",
    "other_run": "{} came from a different run than the rest, and no figure includes that.",
    "outside_steps": "{} ran outside any whole step. That time counts in totals, but not in figures per step.",
}


def caveats(warnings: Iterable[TraceWarning], side: str = "", command: str = "report") -> list[Json]:
    """`advice` is the warning as the terminal gives it, which is for whoever recorded the trace."""
    return [
        {
            "code": warning.code,
            "meaning": side + _meaning(warning)
            if warning.code in MEANINGS
            else with_commands(warning.message, command),
            "advice": with_commands(warning.message, command),
        }
        for warning in warnings
    ]


def _meaning(warning: TraceWarning) -> str:
    return MEANINGS[warning.code].format(counted(warning.count, KINDS[warning.code][0]))
