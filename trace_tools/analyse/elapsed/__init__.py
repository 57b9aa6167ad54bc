"""How long each step takes on the clock, what fills that time, and why the GPU is idle in the rest."""
