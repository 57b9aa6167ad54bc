"""Seeded properties of structural matching: a label is never wrong, and is as deep as the evidence allows."""

import os
import random

import pytest

from tests.attribute.seeds import seeds
from tests.attribute.sources.label_map.random_graphs import (
    every_assignment,
    label_replay,
    path_of,
    random_nodes,
    random_replay,
)
from trace_tools.attribute.sources.label_map import placement, slots


def cases(seed):
    return (random.Random(f"{seed}-{number}") for number in seeds(150))


def assert_never_wrong(nodes, events, paths):
    for event, path in zip(events, paths, strict=True):
        assert path == path_of(nodes[event[1]])[: len(path)], (nodes, events)


@pytest.mark.parametrize("limit", ["none", "no search", "too wide"])
def test_no_event_gets_a_label_that_is_not_its_own_or_an_ancestor(tmp_path, monkeypatch, limit):
    if limit == "no search":
        monkeypatch.setattr(placement, "_MAX_STATES", 0)
    if limit == "too wide":
        monkeypatch.setattr(slots, "MAX_CHAINS", 1)
    for rng in cases(limit):
        nodes = random_nodes(rng, rng.randint(1, 40), rng.randint(1, 8), rng.randint(1, 4), copies=0.15, others=0.1)
        # A copy that gave two events, beside one that was lost, can look like a whole replay.
        faults = rng.choice([{}, {"drop": 0.05}, {"drop": 0.3}, {"doubles": 0.5}])
        events = random_replay(rng, nodes, ties=rng.random() < 0.3, **faults)
        marker = rng.choice([None, "g"])
        paths, _, warnings = label_replay(tmp_path, {"g": nodes}, events, marker)
        assert_never_wrong(nodes, events, paths)
        if marker or "drop" not in faults:
            assert not warnings["map_mismatch"], (nodes, events)


@pytest.mark.parametrize("streams", [1, 2, 8])
def test_whole_replays_of_distinct_branches_get_their_own_labels(tmp_path, streams):
    for rng in cases(streams):
        copies = 0.2 if streams == 1 else 0
        nodes = random_nodes(rng, rng.randint(1, 80), streams, 2, distinct_branches=True, copies=copies, others=0.1)
        events = random_replay(rng, nodes)
        paths, _, warnings = label_replay(tmp_path, {"g": nodes}, events)
        assert paths == [path_of(nodes[event[1]]) for event in events]
        assert not events or not warnings


@pytest.mark.parametrize("streams", [1, 3])
def test_labels_are_exactly_what_all_assignments_agree_on(tmp_path, streams):
    for rng in cases(f"exact-{streams}"):
        nodes = random_nodes(rng, rng.randint(1, 8), streams, rng.randint(1, 3), others=0.1)
        events = random_replay(rng, nodes, ties=rng.random() < 0.4, drop=rng.choice([0, 0.25]))
        paths, _, _ = label_replay(tmp_path, {"g": nodes}, events, "g")
        candidates = every_assignment(nodes, events)
        expected = [tuple(os.path.commonprefix([path_of(nodes[n]) for n in found])) for found in candidates]
        assert paths == expected, (nodes, events)


def test_a_replay_fits_exactly_when_an_assignment_exists(tmp_path):
    for rng in cases("fit"):
        nodes = random_nodes(rng, rng.randint(2, 7), rng.randint(1, 3), 3)
        events = random_replay(rng, nodes, drop=rng.choice([0, 0.2]))
        starts = [event[0] for event in events]
        rng.shuffle(events)
        events = [(start, *event[1:]) for start, event in zip(starts, events, strict=True)]
        _, _, warnings = label_replay(tmp_path, {"g": nodes}, events, "g")
        assert bool(warnings["map_mismatch"]) != all(every_assignment(nodes, events)), (nodes, events)


def test_graphs_with_equal_kernels_never_lend_each_other_labels(tmp_path):
    for rng in cases("twins"):
        nodes = random_nodes(rng, rng.randint(2, 20), rng.randint(1, 3), 3)
        twin = [(name, rng.choice([label, f"{label}/x".strip("/"), "y"]), fields) for name, label, fields in nodes]
        events = random_replay(rng, nodes, drop=rng.choice([0, 0.1]))
        paths, _, _ = label_replay(tmp_path, {"twin": twin, "g": nodes}, events)
        assert_never_wrong(nodes, events, paths)
