"""`label` as a decorator. Code that can be suspended holds its label only while it runs."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from .label import Label, label


def decorate(function: Any, name: str, meta: dict[str, Any] | None) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(function.__func__, name, meta))
    if isinstance(function, type):
        raise TypeError(f"label() cannot decorate the class {function.__name__}. Decorate its methods")
    meta = _copy(meta)

    def call(*args: Any, **kwargs: Any) -> Any:
        with label(name, meta=meta):
            return function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _drive(function(*args, **kwargs), Label(name, meta)))

    async def wait(*args: Any, **kwargs: Any) -> Any:
        return await _drive(function(*args, **kwargs).__await__(), Label(name, meta))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step = inner.asend(None)
        while True:
            try:
                item = await _drive(step, Label(name, meta))
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except GeneratorExit:
                await _drive(inner.aclose(), Label(name, meta))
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
def _drive(inner: Any, scope: Label) -> Generator[Any, Any, Any]:
    resume, value = inner.send, None
    while True:
        try:
            with scope:
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = inner.send, (yield item)
        except GeneratorExit:
            with scope:
                inner.close()
            raise
        except BaseException as error:
            resume, value = inner.throw, error
