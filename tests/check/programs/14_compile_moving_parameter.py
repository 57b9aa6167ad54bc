import torch
from torch import nn

model = nn.Sequential(nn.Linear(64, 64), nn.GELU()).cuda().requires_grad_(False)
compiled = torch.compile(model, mode="reduce-overhead")
history = []
for _ in range(6):
    compiled(torch.randn(8, 64, device="cuda"))
    history.append(model[0].weight.data)
    model[0].weight.data = 0.99 * model[0].weight.data
