"""Lets commands share their options, each of which is then declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Given = ParamSpec("_Given")
_Record = TypeVar("_Record")
_Result = TypeVar("_Result")


def takes(
    record: Callable[_Given, _Record],
) -> Callable[[Callable[[_Record], _Result]], Callable[_Given, _Result]]:
    """Turns a function of one dataclass into a function of that class's fields."""

    def decorate(function: Callable[[_Record], _Result]) -> Callable[_Given, _Result]:
        @functools.wraps(function)
        def spread(*arguments: _Given.args, **keywords: _Given.kwargs) -> _Result:
            return function(record(*arguments, **keywords))

        returned = inspect.signature(function).return_annotation
        signature = inspect.signature(record).replace(return_annotation=returned)
        vars(spread)["__signature__"] = signature
        spread.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
        return spread

    return decorate
