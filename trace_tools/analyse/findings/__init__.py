"""The few things most worth trying, ranked by the elapsed time at stake."""

from __future__ import annotations

from ..results import Finding
from . import idle, ranks, roofline, work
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
    work.exposed_copies,
    work.largest_kernel,
    work.tiny_kernels,
    work.slow_instance,
)


def findings(evidence: Evidence) -> tuple[Finding, ...]:
    if evidence.overview.captures and not evidence.graphs:
        return ()  # what ran beside a capture is not the work that the user wants to speed up
    # A straggler explains the waiting that other findings see, and whoever passes --roofline has asked for its gain.
    first, asked_for = list(ranks.straggler(evidence)), list(roofline.largest_gain(evidence))
    found = [finding for rule in _RULES for finding in rule(evidence) if evidence.matters(finding.time_ns)]
    ranked = _by_time(asked_for + _by_time(found)[: MOST - len(first) - len(asked_for)])
    # Some label is always the largest, so that only fills a free place.
    return (*first, *ranked, *work.largest_label(evidence))[:MOST]


def _by_time(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: -finding.time_ns)
