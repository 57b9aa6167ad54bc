"""One decode step of a small transformer. `model=` labels every module; `label` adds what modules do not cover."""

import torch
from torch import nn
from torch.nn import functional

import graphlabel

BATCH, CONTEXT, HEADS, WIDTH, VOCABULARY = 8, 256, 8, 512, 8192


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.keys = nn.Buffer(torch.randn(BATCH, HEADS, CONTEXT, WIDTH // HEADS))
        self.values = nn.Buffer(torch.randn(BATCH, HEADS, CONTEXT, WIDTH // HEADS))

    def forward(self, x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(x).view(BATCH, 3, HEADS, 1, -1).unbind(1)
        with graphlabel.label("kv_cache"):
            self.keys.index_copy_(2, position, key)
            self.values.index_copy_(2, position, value)
        with graphlabel.label("attend", meta={"heads": HEADS, "context": CONTEXT}):
            mixed = functional.scaled_dot_product_attention(query, self.keys, self.values)
        result: torch.Tensor = self.out(mixed.reshape(BATCH, WIDTH))
        return result


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 8 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, value = self.up(x).chunk(2, dim=-1)
        result: torch.Tensor = self.down(functional.silu(gate) * value)
        return result


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.mlp = Mlp()

    def forward(self, x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.attention_norm(x), position)
        result: torch.Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, position)
        logits: torch.Tensor = self.head(self.norm(x))
        return logits


@torch.no_grad()
def main() -> None:
    model = Transformer().cuda().eval()
    tokens = torch.randint(VOCABULARY, (BATCH,)).cuda()
    position = torch.tensor([CONTEXT - 1]).cuda()

    def decode() -> None:
        logits = model(tokens, position)
        with graphlabel.label("sample"):
            tokens.copy_(logits.argmax(dim=-1))

    decode()  # Warm up: libraries cannot set themselves up during a capture.
    with graphlabel.capture(name="decode", meta={"batch": BATCH}, model=model) as graph:
        decode()

    with graphlabel.profile("decode.json.gz"):
        for _ in range(20):
            graph.replay()
    print(graphlabel.summarize("decode.json.gz"))


if __name__ == "__main__":
    main()
