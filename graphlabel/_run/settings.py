"""The command's options, which reach the program's processes in one environment variable."""

from __future__ import annotations

import json
from typing import NamedTuple

#: site/sitecustomize.py spells this out too.
VARIABLE = "GRAPHLABEL_RUN"


class WindowOptions(NamedTuple):
    """What `-o` asks for."""

    output: str
    #: Where the command was run. The program may move elsewhere.
    directory: str
    #: The folder of this run's journal.
    journal: str
    skip: int
    #: None for the default.
    replays: int | None
    eager: bool
    force: bool
    memory: bool = False

    @property
    def unit(self) -> str:
        return "model call" if self.eager else "replay"


class Settings(NamedTuple):
    modules: bool
    ops: bool
    window: WindowOptions | None = None
    #: Under `graphlabel check`, the folder in which each process leaves what it has found.
    check: str | None = None
    memory: bool = False

    def dumps(self) -> str:
        return json.dumps({**self._asdict(), "window": self.window and self.window._asdict()})

    @staticmethod
    def loads(text: str) -> Settings:
        fields = json.loads(text)
        window = fields.pop("window")
        return Settings(**fields, window=window and WindowOptions(**window))
