"""A decode step of a Hugging Face model with random weights, profiled eagerly and as a CUDA graph.

`model=` labels every module, and `label` adds what modules do not cover. It needs transformers 5.
"""

from collections.abc import Callable

import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

import graphlabel

BATCH, CONTEXT, STEPS = 8, 1024, 10

config = AutoConfig.for_model("phi3", num_hidden_layers=4)  # The sizes of Phi-3 mini, which has 32 layers.
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()  # type: ignore[no-untyped-call]
    cache = StaticCache(config, max_cache_len=CONTEXT)
    tokens = torch.randint(config.vocab_size, (BATCH, 1))
    # Given ready-made, because transformers would build it one way eagerly and another way during a capture.
    mask = torch.zeros(BATCH, 1, 1, CONTEXT, dtype=torch.bfloat16)


@torch.no_grad()
def decode() -> None:
    logits = model(tokens, mask, None, cache).logits  # By position: transformers 5 renamed the last.
    with graphlabel.label("sample"):
        tokens.copy_(logits.argmax(dim=-1))


def record(step: Callable[[], None], path: str) -> None:
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=STEPS, repeat=1)
    with graphlabel.profile(path, schedule=schedule, record_shapes=True) as profiler:
        for _ in range(1 + STEPS):
            step()
            torch.cuda.synchronize()  # A server would read the tokens here.
            profiler.step()


decode()  # Warm up: libraries cannot set themselves up during a capture.
with graphlabel.label_modules(model):
    record(decode, "decode_step_eager.json.gz")

with graphlabel.capture(name="decode", meta={"batch": BATCH}, model=model, ops=True) as graph:
    decode()
record(graph.replay, "decode_step.json.gz")

print(graphlabel.summarize("decode_step.json.gz", auto=True))
