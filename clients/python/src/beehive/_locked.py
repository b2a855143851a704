"""The decorator that holds a lock, named from a call's arguments, for as long as the call works."""

import inspect
import re
import string
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing
from functools import partial, wraps
from typing import Any, TypeVar, cast

from ._hold import Hold
from ._work import is_kind, require_finished

F = TypeVar("F", bound=Callable[..., Any])

Wrap = Callable[[Callable[..., Any], Callable[..., str]], Callable[..., Any]]
"""Given a function, and another that names the lock from the same arguments."""

_LAZY = (Generator, AsyncGenerator, AbstractContextManager, AbstractAsyncContextManager)


class _Names(string.Formatter):
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        value, root = super().get_field(field_name, args, kwargs)
        methods = ("__format__", "__str__", "__repr__")
        if all(getattr(type(value), it) is getattr(object, it) for it in methods):
            raise TypeError(
                f"{{{field_name}}} would put a memory address in the lock's name, which no other"
                f" process shares: name an attribute, such as {{{field_name}.id}}"
            )
        return value, root


def _parameters_in(template: str) -> Iterator[str]:
    for _, field, spec, _ in _Names().parse(template):
        if field is not None:
            yield re.split(r"[.\[]", field)[0]
            yield from _parameters_in(spec or "")


def decorate(template: str, wrap: Wrap, function: F) -> F:
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(decorate(template, wrap, function.__func__)))
    signature = inspect.signature(function)
    for parameter in _parameters_in(template):
        if parameter not in signature.parameters:
            raise TypeError(
                f"{template!r} needs a parameter {parameter!r}, but {function!r} has none"
            )

    def name(*arguments: object, **keywords: object) -> str:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return _Names().vformat(template, (), bound.arguments)

    return cast(F, wraps(function)(wrap(function, name)))


def wrap_for_threads(
    lock: Callable[[str], AbstractContextManager[Hold]],
    function: Callable[..., Any],
    name: Callable[..., str],
) -> Callable[..., Any]:
    body = inspect.unwrap(function)
    hides_generator = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    def call(*arguments: object, **keywords: object) -> object:
        with lock(name(*arguments, **keywords)):
            require_finished(result := function(*arguments, **keywords))
            if hides_generator and isinstance(result, _LAZY):
                raise TypeError(f"{function!r} has not run: put locked below its other decorators")
            return result

    def generate(*arguments: object, **keywords: object) -> Generator[object, object, object]:
        with (
            lock(name(*arguments, **keywords)) as hold,
            closing(function(*arguments, **keywords)) as steps,
        ):
            step = partial(steps.send, None)
            while not hold.lost.is_set():
                try:
                    item = step()
                except StopIteration as end:
                    return end.value
                try:
                    step = partial(steps.send, (yield item))
                except GeneratorExit:
                    return None
                except BaseException as error:  # noqa: BLE001 - it is the generator's to handle.
                    step = partial(steps.throw, error)
            raise hold._ticket.lock_lost()

    return generate if is_kind(function, inspect.isgeneratorfunction) else call
