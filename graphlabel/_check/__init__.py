"""`graphlabel check` and `graphlabel.check()`: the lines that break a CUDA graph. See docs/internals/check.md.

`checker` follows every graph of a process. While one is being captured, `capture` sees each op, and hands it to the
modules that each know one kind of fault: `waits`, `streams`, `tensors`, `numbers` and `cpu_ops`. `compiled` follows
`reduce-overhead`. All of them tell a `Findings` of `report`, which needs no torch, so that the command can use it too.
"""
