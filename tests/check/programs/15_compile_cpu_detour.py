import torch


@torch.compile(mode="reduce-overhead")
def rank(x, weight):
    scores = (x @ weight).sigmoid()
    order = scores.cpu().argsort(-1).cuda()
    return scores.gather(-1, order) * 2


weight = torch.randn(64, 64, device="cuda")
for _ in range(6):
    rank(torch.randn(8, 64, device="cuda"), weight)
