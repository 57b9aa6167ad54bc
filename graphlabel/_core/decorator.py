"""`label` as a decorator. Code that can be suspended holds its label only while it runs."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from graphlabel._core import stack
from graphlabel._core.frames import Frame, without_work
from graphlabel._core.state import local


def decorate(function: Any, label: Callable[..., Any], name: str, meta: dict[str, Any] | None) -> Any:
    """The function, inside `label(name, meta=meta)`."""
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(function.__func__, label, name, meta))
    if isinstance(function, type):
        raise TypeError(f"label() cannot decorate the class {function.__name__}. Decorate its methods")
    meta = _copy(meta)

    def scopes() -> Iterator[Any]:
        """A label for each stretch in which a generator or coroutine runs. Only the first declares the work."""
        return itertools.chain([label(name, meta=meta)], itertools.repeat(label(name, meta=without_work(meta))))

    def call(*args: Any, **kwargs: Any) -> Any:
        with label(name, meta=meta):
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _drive(function(*args, **kwargs), scopes(), awaited=False))

    async def wait(*args: Any, **kwargs: Any) -> Any:
        return await _drive(function(*args, **kwargs).__await__(), scopes())

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner, stretches = function(*args, **kwargs), scopes()
        step = inner.asend(None)
        while True:
            try:
                item = await _drive(step, stretches)
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except GeneratorExit:
                await _drive(inner.aclose(), stretches)
                raise
            except BaseException as error:
                step = inner.athrow(error)

    wrapper: Callable[..., Any] = call
    if inspect.isgeneratorfunction(function):
        wrapper = generate
    elif inspect.iscoroutinefunction(function):
        wrapper = wait
    elif inspect.isasyncgenfunction(function):
        wrapper = generate_async
    # torch.compile limits recompilations per code object, so decorated functions must not share one.
    wrapper.__code__ = wrapper.__code__.replace()
    return functools.wraps(function)(wrapper)


def _copy(value: Any, depth: int = 8) -> Any:
    """Copies containers, and never the tensors or other objects in them."""
    if depth and type(value) is dict:
        return {key: _copy(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple, set):
        return type(value)(_copy(item, depth - 1) for item in value)
    return value


@types.coroutine
def _drive(inner: Any, scopes: Iterator[Any], *, awaited: bool = True) -> Generator[Any, Any, Any]:
    """Like `yield from inner`, with each stretch between two of its yields inside the next of `scopes`.

    Labels that a coroutine holds across an `await` are closed and resumed with ours, so that they stay inside it.
    """
    resume, value = inner.send, None
    suspended: list[Frame] = []
    while True:
        try:
            with next(scopes):
                ours = local.thread.top
                stack.resume(local.thread, suspended)
                item = resume(value)
                suspended = stack.suspend(local.thread, ours) if awaited else []
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = inner.send, (yield item)
        except GeneratorExit:
            with next(scopes):
                stack.resume(local.thread, suspended)
                inner.close()
            raise
        except BaseException as error:
            resume, value = inner.throw, error
