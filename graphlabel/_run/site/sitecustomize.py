"""Python imports this at start-up in every process under `graphlabel run`, which puts this folder on PYTHONPATH.

It takes itself off `sys.path`, hands over to the `sitecustomize` that it hides, and waits for the program to import
torch. It may meet any Python 3, with or without graphlabel, so until then it imports nothing new.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def _start(settings: str) -> None:
    try:
        from graphlabel._run.start import start

        start(settings)
    except Exception as error:
        cause = type(error).__name__ + ": " + str(error)
        print("graphlabel: no labels in this process of", sys.executable, "because of", cause, file=sys.stderr)


class _AfterTorch:
    """An import hook that starts graphlabel once torch is loaded, and then leaves.

    If a module of graphlabel is what imports torch, it waits for that one too: starting needs it whole.
    """

    def __init__(self, settings: str) -> None:
        self.settings = settings
        self.asking = set()  # type: set[str]
        self.loading = 0
        self.has_torch = False

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: "Any" = None) -> "ModuleSpec | None":
        if (name != "torch" and not name.startswith("graphlabel.")) or name in self.asking:
            return None
        self.asking.add(name)  # Other hooks ask all the finders too.
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self.asking.remove(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _CountingLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def execute(self, loader: "Any", module: "ModuleType") -> None:
        self.loading += 1
        try:
            loader.exec_module(module)
        finally:
            self.loading -= 1
        self.has_torch |= module.__name__ == "torch"
        if self.has_torch and not self.loading and self in sys.meta_path:
            sys.meta_path.remove(self)
            _start(self.settings)


class _CountingLoader:
    def __init__(self, inner: "Any", hook: _AfterTorch) -> None:
        self._inner = inner
        self._hook = hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._inner, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._hook.execute(self._inner, module)


def _main() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    settings = os.environ.get("GRAPHLABEL_RUN")
    del sys.modules[__name__]
    try:
        # Where there is none, `site` takes the ImportError as it would have without us.
        __import__(__name__)
    finally:
        if settings and "torch" in sys.modules:
            _start(settings)
        elif settings:
            sys.meta_path.insert(0, _AfterTorch(settings))


_main()
