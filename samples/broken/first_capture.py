"""A first try at capturing the step of `samples/decode_step.py`. It works eagerly, and has two faults as a graph.

The tutorial finds them with `graphlabel check`.
"""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

BATCH, CONTEXT, END_OF_TEXT = 8, 1024, 32000

config = AutoConfig.for_model("phi3", num_hidden_layers=4)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()  # type: ignore[no-untyped-call]
    cache = StaticCache(config, max_cache_len=CONTEXT)
    tokens = torch.randint(config.vocab_size, (BATCH, 1))
    mask = torch.zeros(BATCH, 1, 1, CONTEXT, dtype=torch.bfloat16)


@torch.no_grad()
def decode() -> bool:
    global tokens
    logits = model(tokens, mask, None, cache).logits  # By position: transformers 5 renamed the last.
    tokens = logits.argmax(dim=-1)
    return bool((tokens == END_OF_TEXT).all())


decode()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    decode()
for _ in range(10):
    graph.replay()
