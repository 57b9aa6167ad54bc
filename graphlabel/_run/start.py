"""What happens in one of the program's processes when it has imported torch."""

from __future__ import annotations

from graphlabel._api.install import install
from graphlabel._run.settings import Settings


def start(inherited: str) -> None:
    settings = Settings.loads(inherited)
    install(modules=settings.modules, ops=settings.ops, memory=settings.memory)
    if settings.window is not None:
        from graphlabel._run.profile_window import Window

        Window(settings.window, modules=settings.modules, ops=settings.ops).watch()
    if settings.check is not None:
        from graphlabel._check.entry import check_this_process

        check_this_process(settings.check)
