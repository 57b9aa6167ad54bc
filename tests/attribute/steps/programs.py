"""Programs of many shapes. Each sets itself up, and gives a function to profile that calls `step()` after each step."""

import itertools
import time

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(256), nn.Linear(256, 1024), nn.Linear(1024, 256)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def blocks(count):
    return nn.Sequential(*(Block() for _ in range(count))).cuda()


def batch():
    return torch.zeros(512, 256, device="cuda")


def loop(body, turns, warm=True):
    if warm:
        body(-1)

    def run(step):
        for turn in range(turns):
            body(turn)
            step()

    return run


def training(turns=6, update_every=1, evaluate_every=0, at=lambda turn: None, layers=3, warm=True, **optimizer):
    model, x = blocks(layers), torch.zeros(512, 256).pin_memory()
    adam = torch.optim.Adam(model.parameters(), **optimizer)

    def body(turn):
        inputs = x.cuda(non_blocking=True)
        if evaluate_every and turn >= 0 and (turn + 1) % evaluate_every == 0:
            with torch.no_grad():
                model(inputs).sum().item()
            return
        loss = model(inputs).square().mean()
        at(turn)
        loss.backward()
        if (turn + 1) % update_every == 0:
            adam.step()
            adam.zero_grad()

    return loop(body, turns, warm)


def accumulation():
    return training(turns=16, update_every=4)


def evaluation():
    return training(turns=15, evaluate_every=5)


def one_training_step():
    return training(turns=1, layers=12, foreach=False)


def two_training_steps():
    return training(turns=2)


def pause_in_step_4():
    return training(turns=9, at=lambda turn: turn == 4 and time.sleep(0.5))


def inference(model, turns, after=lambda y, turn: None):
    x = batch()
    return loop(torch.no_grad()(lambda turn: after(model(x), turn)), turns)


def benchmark_with_synchronisation():
    return inference(blocks(4), 8, lambda y, turn: torch.cuda.synchronize())


def benchmark_of_a_small_model():
    return inference(nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 8)).cuda(), 20)


def benchmark_of_a_product():
    weight = torch.zeros(256, 256, device="cuda")
    return inference(lambda x: torch.relu(x @ weight), 30)


def benchmark_that_logs():
    model = nn.Sequential(blocks(4), nn.Linear(256, 8), nn.Softmax(-1)).cuda()
    return inference(model, 20, lambda y, turn: turn % 5 == 4 and y.sum().item())


def one_pass_through_blocks():
    return inference(blocks(24), 1)


def one_pass_through_an_mlp():
    return inference(nn.Sequential(*(m for _ in range(24) for m in (nn.Linear(256, 256), nn.ReLU()))).cuda(), 1)


def one_pass_through_an_encoder():
    layer = nn.TransformerEncoderLayer(256, 4, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 12).cuda().eval()
    return inference(lambda x: encoder(x[None]), 1)


def capture_then_replays():
    model, x, graph = blocks(3), batch(), torch.cuda.CUDAGraph()

    @torch.no_grad()
    def body(turn):
        if turn == 3:
            with torch.cuda.graph(graph):
                model(x)
        x.copy_(torch.zeros(512, 256))
        graph.replay() if turn >= 3 else model(x)

    return loop(body, 12, warm=False)


def language_model(kind="Llama", **config):
    import transformers

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{kind}Config")(vocab_size=1000, eos_token_id=None, **sizes, **config)
    return transformers.AutoModelForCausalLM.from_config(config).cuda().eval()


def generates(model, tokens):
    """Kernels on the null device compute nothing, so the model's own test for the last token cannot be relied on."""
    made = itertools.count(1)
    model._has_unfinished_sequences = lambda *args, **kwargs: next(made) % (tokens + 1)


def generation(calls=1, tokens=12, layers=3):
    model, prompt = language_model(num_hidden_layers=layers), torch.ones(1, 2000, dtype=torch.long).cuda()
    generates(model, tokens)

    def run(step):
        class Streamer:
            def put(self, tokens):
                if tokens.shape[-1] == 1:
                    step()

            def end(self):
                pass

        for _ in range(calls):
            model.generate(prompt, max_new_tokens=tokens, do_sample=False, pad_token_id=0, streamer=Streamer())

    run(lambda: None)
    return run


def three_generations():
    return generation(calls=3, tokens=6)


def one_pass_through_a_language_model():
    model, prompt = language_model(num_hidden_layers=12), torch.ones(1, 64, dtype=torch.long).cuda()
    return loop(torch.no_grad()(lambda turn: model(prompt)), 1)


def record(program, path, marked=False, cpu=True, stack=False):
    run = program()
    torch.cuda.synchronize()
    activities = [torch.profiler.ProfilerActivity.CUDA, *[torch.profiler.ProfilerActivity.CPU] * cpu]
    schedule = (lambda step: torch.profiler.ProfilerAction.RECORD) if marked else None
    with torch.profiler.profile(activities=activities, with_stack=stack, schedule=schedule) as profiler:
        run(profiler.step if marked else lambda: None)
    profiler.export_chrome_trace(str(path))
    return path
