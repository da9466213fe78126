"""Pairs a function's parameters with ``--input`` values: by position, or by a model's names."""

import re
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dispatch_ir.sample import Array
from dispatch_ir.storage import element_of
from importers.errors import ModelError
from importers.formats import Port
from tuner.errors import InputError
from tuner.frontend.inputs import Input, Parameter, format_type, input_of, is_typed, parse_input
from tuner.frontend.limits import MAX_BUFFER_BYTES, tensor_bytes

_MOST_SHOWN = 12


@dataclass(frozen=True)
class CallShapes:
    """Tells an importer what shapes the ``--input`` values of each call have."""

    calls: tuple[tuple[str, ...], ...]

    def __call__(self, ports: Sequence[Port]) -> list[list[tuple[int, ...]]]:
        parameters = list(map(_parameter, ports))
        saved = [
            format_type(p.example, x.element)
            for p, x in zip(ports, parameters, strict=True)
            if p.example is not None
        ]
        try:
            return [
                [each.shape for each in bind_inputs(parameters, call or saved, "main")]
                for call in self.calls
            ]
        except InputError as error:
            raise ModelError(str(error)) from None


def bind_inputs(
    parameters: Sequence[Parameter], spellings: Sequence[str], function: str
) -> tuple[Input, ...]:
    """Values without a name go to the parameters that are left, in order.

    If there is no such value, a parameter of a static shape needs none.
    """
    shown = [f"{each.name}={each}" if each.name else str(each) for each in parameters]
    listed = ", ".join([*shown[:_MOST_SHOWN], *["..."] * bool(shown[_MOST_SHOWN:])])
    takes = f"@{function} takes ({listed})"
    given: dict[int, str | Array] = {}
    unnamed = []
    for spelling in map(str.strip, spellings):
        named = list(_named(spelling, parameters, takes))
        unnamed += [] if named else [spelling]
        for position, value in named:
            if given.setdefault(position, value) is not value:
                raise InputError(
                    f"the input {parameters[position].name} is given twice: give it once"
                )
    left = [position for position in range(len(parameters)) if position not in given]
    if open_ones := [
        shown[n]
        for n in left
        if not unnamed and (None in parameters[n].shape or not parameters[n].is_ranked)
    ]:
        example = " ".join(
            "--input " + shlex.quote(each.replace("?", "64")) for each in open_ones[:_MOST_SHOWN]
        )
        raise InputError(f"{takes}: give the sizes to tune for, such as {example}")
    if unnamed and len(unnamed) != len(left):
        raise InputError(
            f"{takes}: give {len(parameters)} --input, not {len(given) + len(unnamed)}"
        )
    given |= zip(left, unnamed or (str(parameters[n]) for n in left), strict=True)
    inputs = tuple(
        _read(given[position], each, position) for position, each in enumerate(parameters)
    )
    if sum(tensor_bytes(each.shape, each.parameter.element) for each in inputs) > MAX_BUFFER_BYTES:
        limit = f"the limit of {MAX_BUFFER_BYTES >> 30} GiB"
        raise InputError(f"the inputs of @{function} are together larger than {limit}")
    return inputs


def _parameter(port: Port) -> Parameter:
    shape = tuple(size if isinstance(size, int) else None for size in port.shape)
    return Parameter(
        shape, element_of(np.dtype(port.dtype)), True, name=port.name, is_ranked=port.is_ranked
    )


def _named(
    spelling: str, parameters: Sequence[Parameter], takes: str
) -> Iterator[tuple[int, str | Array]]:
    """Yields the parameters that a value names, each with what it gets."""
    names = {each.name: position for position, each in enumerate(parameters) if each.name}
    values: dict[str, str | Array] = {}
    if names and re.fullmatch(r"@.*\.npz", spelling, re.I | re.S):
        values |= read_npz(spelling[1:])
    elif names and "=" in spelling and not spelling.startswith("@"):
        known = [name for name in names if re.match(rf"{re.escape(name)}\s*=", spelling)]
        name = max(known, key=len, default=spelling.partition("=")[0].strip())
        if known or not is_typed(spelling):
            values[name] = spelling[len(name) :].strip()[1:].strip()
    for name, value in values.items():
        if name not in names:
            raise InputError(f"{takes}, and no input named '{name[:100]}': use one of those names")
        yield names[name], value


def read_npz(path: str) -> dict[str, Array]:
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, ValueError, EOFError, TypeError):
        arrays = {}
    if not arrays or not all(isinstance(each, np.ndarray) for each in arrays.values()):
        raise InputError(
            f"{path} is empty, damaged or not of numbers: write it again with numpy.savez"
        )
    return arrays


def _read(value: str | Array, parameter: Parameter, position: int) -> Input:
    try:
        if isinstance(value, str):
            return replace(parse_input(value, parameter), text=value)
        return input_of(value, parameter)
    except (ValueError, OverflowError, EOFError, OSError) as error:
        text = value if isinstance(value, str) else "in the archive"
        shown = text if len(text) < 100 else f"{text[:100]}..."
        raise InputError(f"input {parameter.name or position + 1} ({shown}): {error}") from None
