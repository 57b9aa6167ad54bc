"""Each threshold of block inference, with a made-up case that comes out right with it and wrong with another value."""

import pytest

from tests.attribute.inferred.models import LAYER, Kernel, blocks, eager, layers, model, write
from trace_tools.attribute import inferred
from trace_tools.attribute.inferred import stretches, templates, tile


def kernels(names, **fields):
    return [Kernel(name, **fields) for name in (names.split() if isinstance(names, str) else names)]


def distinct(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def graph(*parts):
    """One step that is one replay."""
    return [[[kernel for part in parts for kernel in part]]]


def without(items, *indexes):
    return [item for index, item in enumerate(items) if index not in indexes]


def with_ranges(own, others):
    """An eager step of six layers, each followed by a range with other kernels."""
    return [[each for n in range(6) for each in (*eager(own), f"r{n}", *eager(kernels(distinct(n, others))), "")]]


def spelt(text):
    """The steps and the blocks for a text with a letter for each kernel, and a word for each layer."""
    return graph(kernels(list(f"y{text}z".replace(" ", "")))), [list(map(len, text.split()))]


def noise(text):
    return graph(kernels(list(text))), []


GEMV = [name.replace("_gemm", "_gemv") if name[0] in "qo" else name for name in LAYER]
HALF_OTHER = [*LAYER[:5], "conv2d", "pool", "dropout", "softmax"]
CONVOLUTIONS = [Kernel(name, grid=grid) for grid in (8, 3, 5) for name in ("conv2d", "relu")]
LONG = distinct("k", 40)

#: For each threshold: its module, its name, the other value, the steps, and the events of each block of each pattern.
CASES = {
    "another batch size is the same pattern": (
        *(inferred, "_LEAST_SAME_POSITIONS", 1.01),
        *(graph(model()) + graph(model(GEMV)), [[18] * 6]),
    ),
    "a layer with another second half is not": (
        *(inferred, "_LEAST_SAME_POSITIONS", 0.3),
        *(graph(model()) + graph(model(HALF_OTHER)), [[9] * 6] * 2),
    ),
    "a pattern with next to no time is left out": (
        *(inferred, "_LEAST_SHARE", 0),
        *(graph(model(), kernels(distinct("tiny", 5) * 6, us=0.01)), [[9] * 6]),
    ),
    "the shortest stretches with a block are searched": (
        *(stretches, "_SHORTEST", 17),
        *(graph(kernels(distinct("k", 4) * 4)), [[4] * 4]),
    ),
    "a range in each layer does not end the stretch": (
        *(stretches, "_LEAST_OWN_SHARE", 0.9),
        *(with_ranges(kernels(LAYER), 3), [[9] * 6]),
    ),
    "what labelled layers leave over is no block": (
        *(stretches, "_LEAST_OWN_SHARE", 0),
        *(with_ranges(kernels("a b c d"), 9), []),
    ),
    "blocks count from 0 again after a long interruption": (
        *(stretches, "_LONG_INTERRUPTION", 1000),
        [[*eager(layers(LAYER, 12)), "other", *eager(kernels(distinct("k", 130))), "", *eager(layers(LAYER, 12))]],
        [[18] * 12],
    ),
    "a long part of a layer may be lost": (
        *(templates, "_LONGEST_SKIP", 4),
        *(
            graph(kernels(LONG * 3 + LONG[:15] + distinct("x", 10) + LONG[15:] + LONG * 3)),
            [[40] * 3 + [50] + [40] * 3],
        ),
    ),
    "the likeliest period is a loop inside the layer": (
        *(templates, "_PERIODS_TRIED", 1),
        *(graph(model([*LAYER[:6], *["gather", "up_gemm", "silu"] * 8], 6)), [[30] * 6]),
    ),
    "the voters reach over several layers": (
        *(templates, "_VOTERS", 8),
        *(graph(model()), [[9] * 6]),
    ),
    "two layers are enough": (
        *(templates, "_LONG_TEMPLATE", 10),
        *(graph(kernels(distinct("x", 30) + LAYER * 2)), [[9] * 2]),
    ),
    "a few kernels twice are not": (
        *(templates, "_LONG_TEMPLATE", 2),
        *(graph(kernels(distinct("x", 60) + distinct("k", 5) * 2)), []),
    ),
    "micro-batches with a long end give way to their layers": (
        *(templates, "_LAYERS_OF_A_MICRO_BATCH", 1000),
        *(graph([*layers(LAYER, 5), *kernels(distinct("loss", 25))] * 6), [[54] * 5]),
    ),
    "two like layers and another are one block": (
        *(templates, "_LAYERS_OF_A_MICRO_BATCH", 1),
        *(graph(model(LAYER * 3 + distinct("other", 10), 5)), [[37] * 5]),
    ),
    "two kernels of the first layer are swapped": (
        *(templates, "_AGREEING", 1),
        *spelt("acbdef abcdef abcdef abcdef abcdef"),
    ),
    "a layer ends as it begins, and one has lost its end": (
        *(templates, "_PLACES_TRIED", 1),
        *spelt("abcedfabck abcdefabck abcdefabck abcefabck abcde abcdefabck abcdefabck abcdefabck"),
    ),
    "the template comes from layers that agree": (
        *(templates, "_LEAST_AGREEMENT", 0),
        *spelt("abdcef abcedf abc abcdef abcdef"),
    ),
    "noise may repeat a little": (*(templates, "_SURPRISE", 0), *noise("bbbbcbbacaacaabbaacbcbccac")),
    "noise may repeat with differences": (*(templates, "_DIFFERENCE_COST", 0), *noise("cbcabcabcabcbcabaaccb")),
    "several layers together are no better than one": (
        *(templates, "_NEARLY", 1),
        *spelt("abcdef acbdef abcdef abcdef acbdef"),
    ),
    "a layer that lost a kernel is not the template": (
        *(templates, "_MUCH_LONGER", 1.0001),
        *spelt("fabcdfg fabcfg fabcdefg facdefg fabcdefg"),
    ),
    "a step has several patterns": (
        *(tile, "_MOST_PATTERNS", 5),
        *(graph(*(kernels(distinct(f"s{n}_", 6) * 4) for n in range(6))), [[6] * 4] * 6),
    ),
    "launch shapes show layers where names show pairs": (
        *(tile, "_SHORT_TEMPLATE", 2),
        *(graph(CONVOLUTIONS * 8), [[6] * 8]),
    ),
    "they do so though the first layer has other shapes": (
        *(tile, "_ENOUGH_BY_SHAPE", 1),
        *(
            graph(kernels("add mul norm"), [Kernel("conv2d", grid=1), Kernel("relu", grid=1)], CONVOLUTIONS * 8),
            [[6] * 8],
        ),
    ),
    "they do not if most layers have other shapes": (
        *(tile, "_ENOUGH_BY_SHAPE", 0),
        graph(CONVOLUTIONS * 4, [Kernel(name, grid=grid) for grid in range(10, 30) for name in ("conv2d", "relu")]),
        [[2] * 32],
    ),
    "a head between two passes is in no block": (
        *(tile, "BETWEEN_PASSES", 100),
        *(graph(model() * 3), [[27] * 6]),
    ),
    "an extra kernel is in its block": (
        *(tile, "BETWEEN_PASSES", 0),
        *(graph(kernels(LAYER * 3 + [LAYER[0], "cast", *LAYER[1:]] + LAYER * 2)), [[9, 9, 9, 10, 9, 9]]),
    ),
    "other code of the same categories is no block": (
        *(tile, "_LEAST_LIKENESS", 0),
        *(graph(kernels(LAYER * 5 + LAYER[:3] + [f"{name}_v2" for name in LAYER[3:]])), [[9] * 5]),
    ),
    "half a layer at the end is no block": (
        *(tile, "_LEAST_AT_AN_END", 0),
        *(graph(kernels(["embedding", *LAYER * 5, *LAYER[:5]])), [[9] * 5]),
    ),
}


def found(path):
    templates._weighed_skip.cache_clear()
    return [[row["events"] for row in rows] for _, rows in sorted(blocks(path).items())]


@pytest.mark.parametrize("case", CASES)
def test_a_threshold_is_needed(tmp_path, monkeypatch, request, case):
    module, name, other_value, steps, expected = CASES[case]
    request.addfinalizer(templates._weighed_skip.cache_clear)
    path = write(tmp_path / "trace.json", steps)
    assert found(path) == expected
    monkeypatch.setattr(module, name, other_value)
    assert found(path) != expected
