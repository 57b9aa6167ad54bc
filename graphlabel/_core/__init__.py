"""Labels and the state behind them. Nothing here imports torch, numpy or msgspec, so that `import graphlabel` is quick.

`label` pushes a frame (`frames`) on its thread's `stack`; `state` says who else wants to hear of that.
"""
