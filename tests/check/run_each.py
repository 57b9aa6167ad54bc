"""Runs each program that is named under `graphlabel.check()`, and prints the faults as JSON.

They share this process, since starting torch takes longer than most of them.
"""

import contextlib
import gc
import json
import runpy
import sys

import msgspec
import torch

import graphlabel

if __name__ == "__main__":
    results = {}
    for program in sys.argv[1:]:
        checked, passed = graphlabel.check(), False
        with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(AssertionError):
            with checked:
                runpy.run_path(program, run_name="__main__")
            passed = True
        results[program] = {"passed": passed, "faults": msgspec.to_builtins(checked.faults)}
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()
        gc.collect()
    print(json.dumps(results))
