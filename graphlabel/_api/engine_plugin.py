"""The entry point that vLLM and SGLang call in each of their processes, whether or not labels are wanted."""

from __future__ import annotations

import os


def load() -> None:
    if os.environ.get("GRAPHLABEL") != "1":
        return
    from graphlabel._api.install import install
    from graphlabel._capture.registry import registry

    # A second install() would replace the options of the user's own, or of `graphlabel run`.
    if registry.default is None:
        install(ops=os.environ.get("GRAPHLABEL_OPS") == "1")
