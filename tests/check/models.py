"""Hugging Face's models, made small, under CUDA graphs. It prints a line of JSON for each model and way of running it.

    python -m tests.null_device python tests/check/models.py [--plain] [MODEL...] [WAY...]

With `--plain` there is no check, which shows whether the capture works at all, and what the check costs.
"""

import contextlib
import gc
import json
import sys
import time
import warnings

import msgspec
import torch
import transformers as hf

import graphlabel

STEPS = 20
TEXT = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
DECODER = TEXT | {"num_key_value_heads": 2}


def tokens(length=8):
    return torch.ones(2, length, dtype=torch.long).cuda()


def text():
    return {"input_ids": tokens(), "labels": tokens()}


def image():
    return {"pixel_values": torch.ones(2, 3, 32, 32).cuda(), "labels": torch.ones(2, dtype=torch.long).cuda()}


MODELS = {
    "llama": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)), text()),
    "gpt2": lambda: (hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=128, n_embd=64, n_layer=2, n_head=4)), text()),
    "t5": lambda: (
        hf.T5ForConditionalGeneration(
            hf.T5Config(vocab_size=128, d_model=64, d_kv=16, d_ff=64, num_layers=2, num_heads=4)
        ),
        text() | {"decoder_input_ids": tokens()},
    ),
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(**TEXT, image_size=32, patch_size=8)), image()),
    "resnet": lambda: (
        hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])),
        image(),
    ),
}
#: These run only when they are named. All but the first are not written to be captured.
OTHER_MODELS = {
    "llama_80_layers": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER | {"num_hidden_layers": 80})), text()),
    "mixtral": lambda: (
        hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4, experts_implementation="eager")),
        text(),
    ),
    "switch": lambda: (
        hf.SwitchTransformersEncoderModel(
            hf.SwitchTransformersConfig(
                vocab_size=128, d_model=64, d_kv=16, d_ff=64, num_layers=2, num_sparse_encoder_layers=1, num_experts=4
            )
        ),
        {"input_ids": tokens()},
    ),
    "dynamic_rope": lambda: (
        hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, rope_scaling={"rope_type": "dynamic", "factor": 2.0})),
        text(),
    ),
    "opt": lambda: (hf.OPTForCausalLM(hf.OPTConfig(**TEXT, ffn_dim=64, word_embed_proj_dim=64, layerdrop=0.1)), text()),
    "longformer": lambda: (hf.LongformerForMaskedLM(hf.LongformerConfig(**TEXT, attention_window=4)), text()),
}


def inference(model, inputs):
    model.eval().requires_grad_(False)
    inputs = {name: value for name, value in inputs.items() if name != "labels"}
    if isinstance(model, hf.LlamaForCausalLM):
        cache = hf.StaticCache(config=model.config, max_cache_len=64)
        model(**inputs, past_key_values=cache)
        inputs = {"input_ids": tokens(1), "past_key_values": cache}
    return lambda forward: forward(**inputs)[0]


def training(model, inputs):
    optimizer = torch.optim.AdamW(model.train().parameters(), capturable=True)

    def step(forward):
        optimizer.zero_grad()
        loss = forward(**inputs)[0].mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def by_hand(step, model):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(model)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = step(model)
    for _ in range(STEPS):
        graph.replay()
        result.clone()


def reduce_overhead(step, model):
    model = torch.compile(model, mode="reduce-overhead")
    for _ in range(STEPS):
        torch.compiler.cudagraph_mark_step_begin()
        step(model).clone()


WAYS = {
    "inference_by_hand": (inference, by_hand),
    "training_by_hand": (training, by_hand),
    "inference_compiled_then_by_hand": (inference, lambda step, model: by_hand(step, torch.compile(model))),
    "inference_reduce_overhead": (inference, reduce_overhead),
    "training_reduce_overhead": (training, reduce_overhead),
}


def run(name, way, plain):
    model, inputs = (MODELS | OTHER_MODELS)[name]()
    prepare, graphed = WAYS[way]
    checked, error, began = graphlabel.check(), None, time.process_time()
    try:
        with torch.cuda.stream(torch.cuda.default_stream()), contextlib.nullcontext() if plain else checked:
            graphed(prepare(model.cuda(), inputs), model)
    except Exception as raised:
        error = str(raised).strip().splitlines()[-1] if plain else repr(raised.__cause__ or type(raised))
    seconds = time.process_time() - began
    torch.compiler.reset()
    gc.collect()
    return {
        "model": name,
        "way": way,
        "faults": msgspec.to_builtins(checked.faults),
        "error": error,
        "seconds": seconds,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for name in [name for name in MODELS | OTHER_MODELS if name in sys.argv] or MODELS:
        for way in [way for way in WAYS if way in sys.argv] or WAYS:
            print(json.dumps(run(name, way, "--plain" in sys.argv)), flush=True)
