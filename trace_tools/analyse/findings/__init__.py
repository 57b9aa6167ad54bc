"""The few things most worth trying, ranked by the elapsed time at stake."""

from __future__ import annotations

from trace_tools.analyse.findings import idle, ranks, roofline, work
from trace_tools.analyse.findings.observations import Observations
from trace_tools.analyse.results import Finding

MOST = 3

#: Each yields what it finds, with the time at stake over all steps.
_RULES = (
    idle.late_eager_launches,
    idle.late_replays,
    idle.synchronisations,
    idle.blocked_work,
    idle.gaps_in_replays,
    idle.stalls_in_replays,
    ranks.communication,
    work.exposed_copies,
    work.largest_kernel,
    work.tiny_kernels,
    work.slow_instance,
)


def findings(seen: Observations) -> tuple[Finding, ...]:
    if seen.overview.captures and not seen.graphs:
        return ()  # what ran beside a capture is not the work that the user wants to speed up
    # A straggler explains the waiting that other findings see, and whoever passes --roofline has asked for its gain.
    first, asked_for = list(ranks.straggler(seen)), list(roofline.largest_gain(seen))
    found = [finding for rule in _RULES for finding in rule(seen) if seen.matters(finding.time_ns)]
    ranked = _by_time(asked_for + _by_time(found)[: MOST - len(first) - len(asked_for)])
    # Some label is always the largest, so that only fills a free place.
    return (*first, *ranked, *work.largest_label(seen))[:MOST]


def _by_time(found: list[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: -finding.time_ns)
