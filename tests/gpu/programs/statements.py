"""Captures each of these statements, plainly or under `check()`, and prints as JSON what came of it.

It is a program of its own, because torch's allocator does not always recover from a failed capture.
"""

import contextlib
import json
import sys
import warnings

import torch
from torch.nn import functional as F

import graphlabel

STATEMENTS = """
x.sum().item()
float(x[0, 0])
bool(x.any())
x.tolist()
x.cpu()
x.cpu().numpy()
x.to("cpu", torch.float16)
x.to("cpu", non_blocking=True)
str(x)
f"{x.sum():.2f}"
range(ids[0])
[1, 2, 3][ids[0]]
x[: ids[0]]
x[ids[0]]
x[ids]
x[mask]
x[rows]
x[:, rows]
x[mask] = 0.0
x[mask] = x.sum()
x[rows] = x[0] + 1
x[mask] += 1
x[ids] = x + 1
x[ids] = 1.0
x[0] = 1.0
x[0, 0] = 1.0
x[0] = x[1]
x[[0, 1]]
x[host_ids]
x[host_ids] = x + 1
x[host_ids > 0]
x.masked_fill(mask, 0)
x.masked_fill(mask, x[0, 0])
x.masked_select(mask)
x.masked_scatter(mask, x)
x.index_fill(0, ids, x[0, 0])
x.index_add(0, ids, x)
x.fill_(x[0, 0])
torch.full((2,), x[0, 0], device="cuda")
torch.arange(ids[0], device="cuda")
x.nonzero()
torch.where(mask)
torch.argwhere(mask)
torch.where(mask, x, 0)
torch.where(mask, x, torch.tensor(1.0))
torch.nonzero_static(mask, size=3)
ids.unique()
ids.unique(return_inverse=True, return_counts=True)
x.unique(dim=0)
ids.unique_consecutive()
ids.bincount(minlength=4)
x.repeat_interleave(2, dim=0)
x.repeat_interleave(ids, dim=0)
x.repeat_interleave(ids, dim=0, output_size=4)
torch.equal(x, x + 1)
torch.equal(x, x[0])
torch.allclose(x, x)
1 in ids
x.histc(4)
x.histc(4, 0, 1)
F.one_hot(ids, 4)
F.one_hot(ids)
torch.isin(ids, ids)
torch.multinomial(x, 1)
torch.normal(x, x)
torch.randn_like(x)
F.dropout(x)
torch.randperm(4, device="cuda")
torch.distributions.Categorical(logits=x).sample()
x.quantile(0.5)
x.median()
x.topk(2)
x.sort()
x.cumsum(0)
x.clamp(max=x[0, 0])
x.tensor_split(host_ids)
x.narrow(0, ids[0], 1)
F.cross_entropy(x, ids)
F.embedding(ids, x)
F.embedding(ids, x, max_norm=1.0)
torch.tensor([1.0, 2.0], device="cuda")
torch.tensor(1.0, device="cuda")
torch.tensor([], device="cuda")
torch.as_tensor([1, 2], device="cuda")
torch.as_tensor(host.numpy(), device="cuda")
torch.tensor([x[0, 0], x[0, 1]])
x.new_tensor([1.0])
x.new_full((2,), 1.0)
torch.zeros(4).cuda()
torch.zeros(0).cuda()
x[:0].cpu()
x[:0].nonzero()
host.cuda()
host.to(x)
host.to("cuda", non_blocking=True)
x.copy_(host)
x.copy_(torch.tensor(1.0))
x * torch.tensor(2.0)
pinned.cuda()
pinned.cuda(non_blocking=True)
x.copy_(pinned, non_blocking=True)
pinned.copy_(x)
pinned.copy_(x, non_blocking=True)
host.copy_(x, non_blocking=True)
torch._foreach_copy_([x], [host])
host.pin_memory().cuda(non_blocking=True)
torch.tensor([1.0], pin_memory=True).cuda(non_blocking=True)
torch.cuda.synchronize()
torch.cuda.current_stream().synchronize()
torch.cuda.current_stream().query()
torch.cuda.current_stream().record_event().synchronize()
torch.cuda.current_stream().record_event().query()
torch.cuda.Event().query()
torch.cuda.current_stream().wait_event(torch.cuda.Event())
earlier.query()
earlier.synchronize()
earlier.wait()
side.synchronize()
side.query()
torch.cuda.current_stream().wait_stream(side)
side.wait_stream(torch.cuda.current_stream())
torch.cuda.empty_cache()
torch.cuda.memory_allocated()
inner.replay()
torch.autograd.grad((x * weight).sum(), weight)
torch.autograd.grad(weight.prod(), weight)
torch.autograd.grad(weight.prod(0).sum(), weight)
torch.autograd.grad(weight.cumprod(0).sum(), weight)
torch.autograd.grad(weight.max(), weight)
torch.autograd.grad(weight.median(), weight)
torch.autograd.grad(weight[ids].sum(), weight)
torch.autograd.grad(F.embedding(ids, weight).sum(), weight)
torch.autograd.grad(weight.masked_fill(mask, 0).sum(), weight)
torch.autograd.grad(x.masked_scatter(mask, weight).sum(), weight)
torch.nn.utils.clip_grad_norm_([weight], 1.0)
torch.nn.utils.clip_grad_norm_([weight], 1.0, error_if_nonfinite=True)
""".strip().splitlines()


def names():
    x = torch.ones(4, 4).cuda()
    weight = x.clone().requires_grad_()
    weight.grad = x.clone()
    inner = torch.cuda.CUDAGraph()
    with torch.cuda.graph(inner):
        x + 1
    return {
        "torch": torch,
        "F": F,
        "x": x,
        "weight": weight,
        "ids": torch.ones(4, dtype=torch.long).cuda(),
        "mask": torch.ones(4, 4, dtype=torch.bool).cuda(),
        "rows": torch.ones(4, dtype=torch.bool).cuda(),
        "host": torch.ones(4, 4),
        "host_ids": torch.arange(4),
        "pinned": torch.ones(4, 4).pin_memory(),
        "side": torch.cuda.Stream(priority=-1),  # Of another pool than the stream that captures.
        "earlier": torch.cuda.current_stream().record_event(),
        "inner": inner,
    }


def capture(source, variables):
    with torch.cuda.stream(torch.cuda.default_stream()), torch.cuda.graph(torch.cuda.CUDAGraph()):
        variables["x"].add_(1)
        exec(compile(source, "statement.py", "exec"), variables | {"__name__": "statement"})


def fails(statement, variables):
    try:
        capture(statement, variables)
    except RuntimeError as error:
        assert "captur" in str(error), statement
        return True
    return False


def certain_lines(statement, variables):
    """The second line always has a fault, which shows that the check went on past the first."""
    with contextlib.suppress(AssertionError), graphlabel.check() as checked:
        capture(f"{statement}\nx.sum().item()", variables)
    return [fault.line for fault in checked.faults if fault.certain]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    attempt, variables = {"plain": fails, "checked": certain_lines}[sys.argv[1]], names()
    results = {statement: attempt(statement, variables) for statement in STATEMENTS}
    with torch.inference_mode():
        for statement in STATEMENTS:
            if "weight" not in statement:
                results[f"in inference mode: {statement}"] = attempt(statement, variables)
    print(json.dumps(results))
