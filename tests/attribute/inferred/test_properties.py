"""Inferred blocks in generated models, and in noise."""

import os
import random

import pytest

from tests.attribute.inferred.models import Kernel, blocks, eager, layer_of_each, layers, write

ROUNDS = int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 40))


def generators(name):
    return ((number, random.Random(f"{name}-{number}")) for number in range(ROUNDS))


def random_layer(rng, prefix="k", shortest=6):
    """Some kernels run twice in it, but it is no repetition itself."""
    names = [f"{prefix}{number}" for number in range(rng.randint(shortest, 30))]
    for name in rng.choices(names, k=len(names) // 4):
        names.insert(rng.randrange(len(names)), name)
    return names


def ends(rng, prefix):
    return [Kernel(f"{prefix}{rng.randrange(50)}") for _ in range(rng.randrange(12))]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def test_clean_stacks_are_found_exactly(path):
    for seed, rng in generators("clean"):
        counts = [rng.randint(4, 20) for _ in range(rng.randint(1, 3))]
        kernels = ends(rng, "before")
        for stack, count in enumerate(counts):
            kernels += [*layers(random_layer(rng, f"s{stack}_"), count), *ends(rng, f"after{stack}_")]
        found = blocks(write(path, [rng.choice([[kernels], eager(kernels)])] * 2))
        assert [layer_of_each(rows) for _, rows in sorted(found.items())] == [list(range(n)) for n in counts], seed


def test_lost_records_lose_no_block(path):
    for seed, rng in generators("lost"):
        count = rng.randint(6, 24)
        kernels = [*ends(rng, "before"), *layers(random_layer(rng, shortest=10), count), *ends(rng, "after")]
        lossy = [kernel for kernel in kernels if rng.random() > 0.02]
        found = blocks(write(path, [[kernels], [lossy], [kernels]]))
        assert list(found) == ["A"], seed
        assert layer_of_each(found["A"]) == pytest.approx(range(count), abs=0.4), seed


def test_parallel_branches_may_interleave_in_any_way(path):
    for seed, rng in generators("branches"):
        count, trunk = rng.randint(6, 24), random_layer(rng, shortest=8)
        sides = [[f"side{side}_{n}" for n in range(rng.randint(1, 4))] for side in range(2)]

        def replay(rng=rng, count=count, trunk=trunk, sides=sides):
            for layer in range(count):
                yield from layers(trunk[:4], 1, layer)
                turns = [side for side, names in enumerate(sides) for _ in names]
                rng.shuffle(turns)
                names = [iter(each) for each in sides]
                yield from (Kernel(next(names[side]), layer + 1, stream=side) for side in turns)
                yield from layers(trunk[4:], 1, layer)

        found = blocks(write(path, [[list(replay())] for _ in range(3)]))
        assert list(found) == ["A"], seed
        assert layer_of_each(found["A"]) == pytest.approx(range(count), abs=0.15), seed


def test_there_are_no_blocks_in_noise(path):
    for seed, rng in generators("noise"):
        names = [f"k{number}" for number in range(rng.choice([2, 3, 5, 12, 40, 200]))]
        weights = [1 / rank ** rng.choice([0, 1]) for rank in range(1, len(names) + 1)]
        kernels = [Kernel(name) for name in rng.choices(names, weights, k=rng.choice([20, 100, 600]))]
        assert blocks(write(path, [[kernels]] * 3, rng.choice(["ProfilerStep#{}", None]))) == {}, seed
