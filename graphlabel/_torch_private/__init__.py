"""Every private torch name that graphlabel uses. A test fails when one of them moves.

`dynamo_flags` needs no torch. `compiler` is for Dynamo and Inductor, `op_observer` for `ops=True`, `tools` for the
commands, and `runtime` for the rest.
"""
