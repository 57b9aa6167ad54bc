"""The `id` source: the trace names each event's node."""

from __future__ import annotations

import numpy as np

from trace_tools.util.arrays import take

from ..match import Match, Source, at_nodes
from .placement import Candidates
from .prepared import Candidate, Shown
from .resolve import resolve


def match_by_id(shown: Shown, candidate: Candidate) -> Match | None:
    """Ids repeat across processes and runs, so they count only if the whole replay agrees with the nodes."""
    ids, nodes = candidate.ids
    if not len(ids) or (shown.node_id < 0).any():
        return None
    at = np.minimum(np.searchsorted(ids, shown.node_id), len(ids) - 1)
    node = np.where(ids[at] == shown.node_id, nodes[at], -1)
    in_body = (node < 0) | np.isin(node, candidate.opaque)
    if in_body.any() and not len(candidate.opaque):
        return None
    classes = candidate.classes(shapes=False)
    expected = take(classes.of_node, node)
    if ((expected != shown.classes(classes)) | (expected < 0))[~in_body].any():
        return None
    uses = np.bincount(node[~in_body], minlength=len(classes.of_node))
    if (uses > 1 + candidate.may_double).any():
        return None
    partial = np.count_nonzero(uses) < candidate.size
    if not in_body.any():
        return at_nodes(candidate.scopes, node, Source.ID, bool(partial))
    known = np.flatnonzero(node >= 0)
    candidates = Candidates(np.arange(len(shown)), node[known], known, known)
    return resolve(candidate, candidates, node < 0, Source.ID, bool(partial))
