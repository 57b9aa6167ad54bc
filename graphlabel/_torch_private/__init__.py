"""Every private torch name that graphlabel uses. tests/labelling/simulated/test_internals.py fails when one moves.

`marks` needs no torch; `core` needs torch; `compiler` is for Dynamo and Inductor.
"""
