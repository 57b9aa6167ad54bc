"""Puts the simulator in place when the process imports torch, so that a process that never does pays nothing."""

import importlib
import importlib.machinery
import sys


class _AfterImport:
    def __init__(self, actions):
        self.actions = actions

    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self.actions else None
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module):
                execute(module)
                self.actions.pop(name)(module)

            spec.loader.exec_module = exec_module
        return spec


def start():
    actions = {
        "torch": lambda _: importlib.import_module("tests.simulator.torch_cuda").install(),
        "torch._dynamo.eval_frame": lambda module: _gpu().follow_dynamo(module),
        "torch._inductor.async_compile": lambda module: _gpu().follow_inductor(module),
    }
    sys.meta_path.insert(0, _AfterImport(actions))
    from .settings import settings

    if settings.driver:
        # Before anything else can load a real one.
        importlib.import_module("tests.simulator.driver")


def _gpu():
    return importlib.import_module("tests.simulator.gpu")
