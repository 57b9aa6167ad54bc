"""Every private name of torch, vLLM and SGLang that graphlabel uses. A test fails when one of them moves.

`runtime` has those of the profiler, autograd and modules. The other files are named for what they serve.
"""
