"""The few things most worth trying, ranked by the elapsed time at stake."""

from __future__ import annotations

from ..results import Finding
from . import idle, ranks, work
from .evidence import Evidence

MOST = 3

#: Each yields what it finds, with the time at stake over all steps.
_RULES = (
    idle.late_eager_launches,
    idle.late_replays,
    idle.synchronisations,
    idle.blocked_work,
    idle.gaps_in_replays,
    idle.stalls_in_replays,
    work.exposed_communication,
    work.largest_kernel,
    work.tiny_kernels,
    work.slow_instance,
)


def findings(evidence: Evidence) -> tuple[Finding, ...]:
    found = [finding for rule in _RULES for finding in rule(evidence) if evidence.matters(finding.time_ns)]
    found.sort(key=lambda finding: -finding.time_ns)
    # A straggler explains the waiting that other findings see. Some label is always the largest, so that is the last.
    return (*ranks.straggler(evidence), *found, *work.largest_label(evidence))[:MOST]
