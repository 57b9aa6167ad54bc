"""Gives each asyncio task labels of its own, although all tasks of a loop share one thread and so one stack.

A task runs in steps, from one `await` that suspends it to the next. We close its labels after each step and resume
them before its next. Two tasks that are in `label("A")` and `label("B")` then give A, B, A, B, and never A/B.

Every event loop schedules a task's steps with its `call_soon`. We replace that method on a loop the first time that
one of its tasks enters a label.
"""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from graphlabel._core import stack
from graphlabel._core.frames import Frame
from graphlabel._core.state import local

_ATTRIBUTE = "_graphlabel_tasks"


class _TaskLabels:
    def __init__(self, creator: _TaskLabels | None = None, inherited: tuple[Frame, ...] = ()) -> None:
        #: What it had open when it was last suspended, outermost first. A new task starts in its creator's labels.
        self.frames = list(inherited)
        self._creator = creator
        self._inherited = [frame.owner for frame in inherited]

    def has_open(self, owner: object) -> bool:
        return any(frame.owner is owner for frame in self.frames_to_resume())

    def frames_to_resume(self) -> list[Frame]:
        """A background task may outlive the label that it was created in, and is then no longer in it."""
        for owner in tuple(self._inherited):
            if self._creator is not None and not self._creator.has_open(owner):
                self._inherited.remove(owner)
                self.drop(owner)
        if not self._inherited:
            self._creator = None
        return self.frames

    def drop(self, owner: object) -> bool:
        found = next((frame for frame in self.frames if frame.owner is owner), None)
        if found is not None:
            self.frames.remove(found)
        return found is not None


class _LoopTasks:
    """The labels of the tasks of one event loop."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._call_soon = loop.call_soon
        self._labels: weakref.WeakKeyDictionary[asyncio.Task[Any], _TaskLabels] = weakref.WeakKeyDictionary()
        #: The task whose frames are on the thread's stack, above `_base`.
        self._running: asyncio.Task[Any] | None = None
        self._base: Frame | None = None
        self._in_step = False
        loop.call_soon = self.call_soon

    def call_soon(self, callback: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        task = getattr(callback, "__self__", None)
        if not isinstance(task, asyncio.Task):
            return self._call_soon(callback, *args, **kwargs)
        # A step that wakes a task up gets the future that it waited for. The first step of a new task gets nothing.
        if not args and task not in self._labels and self._running is not None:
            open_now = tuple(stack.frames_above(local.thread, self._base))
            self._labels[task] = _TaskLabels(self._labels[self._running], open_now)
        return self._call_soon(self._step, task, callback, args, **kwargs)

    def _step(self, task: asyncio.Task[Any], callback: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._switch_to(task)
        self._in_step = True
        try:
            callback(*args)
        finally:
            self._in_step = False
            self._switch_to(None)

    def adopt_current_task(self) -> None:
        """Takes over the running task, if its step was scheduled before we replaced `call_soon`.

        We will not see that step end. So we schedule a call of our own to close its labels before another task runs.
        """
        task = None if self._in_step else asyncio.current_task(self._loop)
        if task is not None and task is not self._running:
            self._switch_to(task)
            self._call_soon(self._switch_to, None)
            # asyncio's own loop lets us go first. On another, we learn of the end when the next task enters a label.
            if isinstance(ready := getattr(self._loop, "_ready", None), deque):
                ready.rotate()

    def drop(self, owner: object) -> None:
        any(labels.drop(owner) for task, labels in list(self._labels.items()) if task is not self._running)

    def _switch_to(self, task: asyncio.Task[Any] | None) -> None:
        thread = local.thread
        if self._running is not None:
            suspended = stack.suspend(thread, self._base) if thread.top is not self._base else []
            self._labels[self._running].frames = suspended
        self._running, self._base = task, thread.top
        if task is not None:
            labels = self._labels.get(task) or self._labels.setdefault(task, _TaskLabels())
            if labels.frames:
                stack.resume(thread, labels.frames_to_resume())


def before_label(loop: Any) -> None:
    """Call it before a label is entered while `loop` runs."""
    tasks = getattr(loop, _ATTRIBUTE, None)
    if tasks is None and hasattr(loop, "__dict__"):
        tasks = vars(loop)[_ATTRIBUTE] = _LoopTasks(loop)
    if tasks is not None:
        tasks.adopt_current_task()


def leave_in_other_task(loop: Any, owner: object) -> None:
    """Ends a label that a suspended task entered, as when one task closes an asynchronous generator of another's."""
    if (tasks := getattr(loop, _ATTRIBUTE, None)) is not None:
        tasks.drop(owner)
