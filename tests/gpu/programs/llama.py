"""Trains a tiny Hugging Face Llama, captured or eagerly. It makes no call to graphlabel."""

import sys

from tests.gpu.test_llama import captured, linears, llama, training_step

model, tokens = llama()
step = training_step(model, tokens)
if sys.argv[1] == "captured":
    graph, _ = captured(step)
    step = graph.replay
for _ in range(5):
    step()
print("linears:", *linears(model))
