"""Makes report.png from a made-up trace. Run it from the checkout's root: python -m docs.images.report"""

import random
import tempfile
from pathlib import Path

import graphlabel
from tests.analyse.made_up import replay
from tests.annotate.browser import chromium
from tests.support import cpu, gpu, graph, launch, write_map, write_trace

NOTE = "Made-up data: no GPU ran, and the kernels and times are invented."
LAYER = [
    ("input_norm", "rms_norm", 4),
    ("self_attn/qkv_proj", "gemm", 38),
    *[("self_attn/rotary", kernel, 2.6) for kernel in ("mul", "neg", "cat", "mul", "add")],
    ("self_attn/attend", "flash_decode", 46),
    ("self_attn/o_proj", "gemm", 21),
    ("post_norm", "rms_norm", 4),
    ("mlp/gate_up_proj", "gemm", 74),
    ("mlp/act", "silu_and_mul", 6),
    ("mlp/down_proj", "gemm", 41),
]
STEP = [
    ("model/embed", "gather", 6),
    *[(f"model/layers.{n}/{label}", kernel, us) for n in range(4) for label, kernel, us in LAYER],
    ("lm_head", "gemm", 190),
]


def made_up(folder, name="decode.json", seed=0, slower=1.0):
    """Returns a trace of 120 decode steps, whose attention grows with the cache, and its label map."""
    rng, events, now = random.Random(seed), [], 1000.0
    for step in range(120):
        began, kernels = now, []
        now += 22
        for node, (label, kernel, us) in enumerate(STEP):
            us *= rng.gauss(1, 0.03) * (slower * (0.5 + step / 120) if "attend" in label else 1)
            us += 420 if (step, node) == (73, 30) else 0
            kernels.append((node, kernel, round(now, 3), round(us, 3)))
            now += us + 0.8
        events += [cpu("decode", round(began + 1), 14), *replay(2 * step + 1, round(began + 3), kernels, dur=9)]
        events += [cpu("sample", round(began + 16), 8), launch(2 * step + 2, round(began + 18))]
        events += [gpu("top_p", 2 * step + 2, round(now), 64), cpu(f"ProfilerStep#{step}", round(began), 30)]
        now += 95
    labels = write_map(folder / "labels.json", graph("decode", [(k, label) for label, k, _ in STEP], exec_ids=[2]))
    return write_trace(folder / name, events, simulated=NOTE), labels


def main():
    with tempfile.TemporaryDirectory() as name, chromium(width=1240, height=900) as browser:
        trace, labels = made_up(Path(name))
        graphlabel.report(trace, Path(name, "report.html"), labels=labels)
        page = browser.new_page()
        page.goto(Path(name, "report.html").as_uri())
        page.screenshot(path=Path(__file__).with_suffix(".png"), full_page=True)


if __name__ == "__main__":
    main()
