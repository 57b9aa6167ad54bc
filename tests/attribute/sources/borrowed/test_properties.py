"""Seeded random cases: against brute force, and against the labels that the generator chose."""

import itertools
import random

import numpy as np
import pytest

from tests.attribute.made_up import Recording, Work, assert_never_wrong, borrow, model, paths_of
from tests.attribute.seeds import seeds
from trace_tools.attribute.sources.borrowed import alignment


def work(names):
    return alignment.KernelSequence(np.array(names), np.full(len(names), -1))


def best_matchings(events, launches):
    for size in range(min(len(events), len(launches)), -1, -1):
        choices = itertools.product(*(itertools.combinations(range(len(s)), size) for s in (events, launches)))
        pairings = (list(zip(*choice, strict=True)) for choice in choices)
        if found := [dict(pairs) for pairs in pairings if all(events[e] == launches[n] for e, n in pairs)]:
            return found
    raise AssertionError


def test_alignments_hold_every_best_matching():
    rng = random.Random(1)
    for _ in seeds(300):
        events, launches = ([rng.randrange(3) for _ in range(rng.randint(1, 7))] for _ in range(2))
        wanted = best_matchings(events, launches)
        found = alignment.align_in_order(work(events), work(launches), len(events), alignment.AlignmentBudget())
        assert found.unmatched == len(events) - len(wanted[0])
        for event, choices in enumerate(found.launches):
            true = {matching[event] for matching in wanted if event in matching}
            assert true <= set(choices) if found.unmatched else true == set(choices)
            assert found.may_be_extra[event] == any(event not in matching for matching in wanted)


def plain_cost(events, launches, start):
    """The least cost over all ends, by the textbook's table."""
    row = {start: 0}
    for index, event in enumerate(events):
        following = {}
        for passed, cost in row.items():
            for at in range(passed, len(launches) + 1 if index else passed + 1):
                here = cost + (alignment.EDIT - 1 + at - passed if at > passed else 0)
                following[at] = min(following.get(at, 999), here + alignment.EDIT)
                if at < len(launches):
                    following[at + 1] = min(following.get(at + 1, 999), here + alignment.EDIT * (event != launches[at]))
        row = following
    return min(row.values())


def test_the_band_loses_no_best_span():
    rng = random.Random(2)
    for _ in seeds(100):
        events, launches = ([rng.randrange(5) for _ in range(rng.randint(1, 14))] for _ in range(2))
        best = min(plain_cost(events, launches, start) for start in range(len(launches) + 1))
        spans = alignment.nearest_stretches(np.array(events), np.array(launches), 63, alignment.AlignmentBudget())
        assert [span.cost for span in spans[:1]] == ([best] if best <= 63 else [])


def random_step(rng):
    step = model(rng.randint(2, 7), [rng.choice("abcd") for _ in range(rng.randint(1, 5))])
    return step[rng.randrange(2) : len(step) - rng.randrange(2)]


def lose(rng, step):
    shown = list(step)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(shown))
        shown = shown[:at] + shown[at + rng.choice([1, 1, 2, 3, 4, 5]) :] or shown
    return shown


def eager_run(rng, step):
    eager, marked = Recording(), rng.random() < 0.5
    works = [Work("Memcpy HtoD", "load")] * rng.randrange(2) + step + [Work("adam", "optimizer")] * rng.randrange(2)
    for _ in range(rng.randint(1, 3)):
        eager.step(lambda r: r.eager(works)) if marked else eager.eager(works)
    return eager


#: With those at which a replay lost so many records that what is left equals another stretch of its step.
SEEDS = sorted({*seeds(60), 382, 571, 716, 831, 1019, 1305, 2832})


def test_an_unchanged_step_gets_every_label(tmp_path):
    for seed in SEEDS:
        rng = random.Random(seed)
        step = random_step(rng)
        assert borrow(tmp_path, Recording().replay(step), eager_run(rng, step)).paths == [paths_of(step)], seed


@pytest.mark.parametrize("lender", ["eager", "capture"])
@pytest.mark.parametrize("beside_whole", [False, True])
def test_lost_records_never_give_a_wrong_label_in_silence(tmp_path, lender, beside_whole):
    borrowed = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        step = random_step(rng)
        shown = lose(rng, step)
        graph = Recording().replay(shown, launched=len(shown) < 2 or rng.random() < 0.7)
        lent = eager_run(rng, step) if lender == "eager" else Recording().capture(step)
        result = borrow(tmp_path, graph.replay(step) if beside_whole else graph, lent)
        if "borrow_unconfirmed" not in result.warnings:
            assert_never_wrong(result, 0, shown)
            borrowed += result.sources[0].count("borrowed")
    assert borrowed > len(SEEDS)


def test_a_kernel_more_on_either_side_never_gives_a_wrong_label(tmp_path):
    borrowed = total = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        step = model(rng.randint(3, 7), [rng.choice("abcd") for _ in range(rng.randint(3, 5))])
        sides = []
        for name in ("x", rng.choice("xy")):
            at = rng.randrange(1, len(step) - 1)
            sides.append([*step[:at], Work(name, step[at].label.rpartition("/")[0]), *step[at:]])
        result = borrow(tmp_path, Recording().replay(sides[0]), eager_run(rng, sides[1]))
        assert_never_wrong(result, 0, sides[0])
        borrowed, total = borrowed + result.sources[0].count("borrowed"), total + len(step)
    assert borrowed > 0.8 * total


def test_branches_in_any_order_never_give_a_wrong_label(tmp_path):
    for seed in SEEDS:
        rng = random.Random(seed)
        branches = [[Work(rng.choice("abcdef"), f"net/b{b}/{n}", stream=7 + b) for n in range(4)] for b in range(3)]
        first, last = Work("embed", "embed"), Work("sum", "sum")
        eager = eager_run(rng, [first, *itertools.chain(*branches), last])
        shown = [first, *(branches[b].pop(0) for b in rng.sample([0, 1, 2] * 4, 12)), last]
        result = borrow(tmp_path, Recording().replay(shown), eager)
        assert_never_wrong(result, 0, shown)
        assert all(path[0] == "net" for path in result.paths[0][1:-1]), seed
