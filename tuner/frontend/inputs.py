"""``--input`` values in IREE's spellings, and seeded random data for those that have none."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from dispatch_ir.elements import TOOL_SPELLINGS, bits, is_complex, is_float
from dispatch_ir.sample import Array
from dispatch_ir.storage import dtype_of, element_of, from_bytes, storage_bytes
from tuner.frontend.limits import tensor_excess

_TYPED = re.compile(
    r"(?P<shape>(\d{1,18}x)*)(?P<element>(?:[su]?i|u)\d+|b?f\d\w*|index|complex<f\d+>|cf(64|128))(=(?P<data>.*))?",
    re.S | re.I,
)


@dataclass(frozen=True)
class Parameter:
    """What a function takes: a tensor, whose dynamic sizes are ``None``, or a bare scalar.

    Attributes:
        name: The one that a model gives it.
        is_ranked: If false, any shape fits.
    """

    shape: tuple[int | None, ...]
    element: str
    is_tensor: bool
    is_unused: bool = False
    name: str = ""
    is_ranked: bool = True

    def __str__(self) -> str:
        return format_type(self.shape, self.element)


UNUSED = Parameter((), "i8", is_tensor=True, is_unused=True)
"""A tensor that a PyTorch function ignores. Its type is lost on import, and anything fits."""


@dataclass(frozen=True, eq=False)
class Input:
    """What is passed for a parameter. Without ``data``, the contents are generated.

    Attributes:
        text: How the user spelled it, without its name.
    """

    parameter: Parameter
    shape: tuple[int, ...]
    data: Array | None = field(default=None, repr=False)
    text: str = ""


@dataclass(frozen=True, eq=False)
class Call:
    """A function and its inputs. With a ``weight`` of 0, it is checked but not timed."""

    function: str
    inputs: tuple[Input, ...]
    weight: float = 1.0

    @property
    def spellings(self) -> tuple[str, ...]:
        """The shape and the type of each input."""
        return tuple(format_type(each.shape, each.parameter.element) for each in self.inputs)


def is_typed(spelling: str) -> bool:
    return bool(_TYPED.fullmatch(spelling))


def parse_input(spelling: str, parameter: Parameter) -> Input:
    """Reads one value. Raises ``ValueError`` with the fix, or what reading its file does."""
    if parameter.is_unused:
        return Input(parameter, ())
    if spelling.startswith("@"):
        return _load_npy(Path(spelling[1:]), parameter)
    typed = _TYPED.fullmatch(spelling)
    if typed is None and (not parameter.is_tensor or (parameter.name and not parameter.shape)):
        return Input(parameter, (), _numbers(spelling, (), parameter.element))
    if typed is None:
        shape = str(parameter).replace("?", "64")
        raise ValueError(f"write it as {shape}, {shape}=1, {shape}=@raw.bin or @array.npy")
    sizes = tuple(int(size) for size in typed["shape"].lower().split("x")[:-1])
    element = re.sub("^[su]i?", "i", typed["element"].lower())
    element = TOOL_SPELLINGS.get(element, element)
    _require_fit(
        sizes, parameter.element if element == parameter.element.lower() else element, parameter
    )
    if typed["data"] is None:
        return Input(parameter, sizes)
    if typed["data"].startswith("@"):
        return Input(parameter, sizes, _load_raw(Path(typed["data"][1:]), sizes, parameter.element))
    return Input(parameter, sizes, _numbers(typed["data"], sizes, parameter.element))


def _require_fit(shape: tuple[int, ...], element: str, parameter: Parameter) -> None:
    declared = parameter.shape if parameter.is_ranked else shape
    agrees = len(shape) == len(declared) and all(
        wanted in (None, size) for wanted, size in zip(declared, shape, strict=True)
    )
    if not agrees or element != parameter.element:
        raise ValueError(f"the function takes {parameter} there, not {format_type(shape, element)}")
    if excess := tensor_excess(shape, element):
        raise ValueError(f"it {excess}")


def _load_npy(path: Path, parameter: Parameter) -> Input:
    if path.suffix.lower() == ".npz":
        raise ValueError("an archive names a model's inputs: here, give each .npy as an --input")
    if path.suffix.lower() != ".npy":
        raise ValueError(f"only a .npy file has a shape: write raw data as {parameter}=@{path}")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (SyntaxError, TokenError, TypeError, ValueError, EOFError):
        raise ValueError(
            "the file is cut short, damaged or not of numbers: write it again with numpy.save"
        ) from None
    return input_of(array, parameter)


def input_of(array: Array, parameter: Parameter) -> Input:
    _require_fit(array.shape, element_of(array.dtype), parameter)
    return Input(parameter, array.shape, np.array(array, dtype_of(parameter.element), order="C"))


def _load_raw(path: Path, shape: tuple[int, ...], element: str) -> Array:
    size, needed = path.stat().st_size, storage_bytes(shape, element)
    if size != needed:
        raise ValueError(f"the file has {size} bytes, and that shape needs {needed}")
    return from_bytes(np.fromfile(path, np.uint8), shape, element)


def _numbers(text: str, shape: tuple[int, ...], element: str) -> Array:
    """Reads one number for all elements, or one for each."""
    words = re.findall(r"[^\s,\[\]]+", text)
    if len(words) not in (1, math.prod(shape)):
        raise ValueError(f"give one number or {math.prod(shape)}, not {len(words)}")
    real = float if is_float(element) else partial(_integer, element=element)
    numbers = [complex(word) if is_complex(element) else real(word) for word in words]
    with np.errstate(over="ignore"):
        return np.resize(np.array(numbers).astype(dtype_of(element)), shape)


def _integer(word: str, element: str) -> int:
    """Reads a signed or an unsigned number as the signed one with the same bits."""
    half = 1 << bits(element) - 1
    if not re.fullmatch(r"[+-]?\d+", word) or not -half <= int(word) < 2 * half:
        raise ValueError(f"{word} is not an {element}")
    return (int(word) + half) % (2 * half) - half


def format_type(shape: Sequence[int | None], element: str) -> str:
    """Spells a shape and a type as ``--input`` does, with ``?`` for a dynamic size."""
    return "x".join([*("?" if size is None else str(size) for size in shape), element])


@dataclass(frozen=True)
class Distribution:
    """A distribution of elements.

    Attributes:
        size: Integers lie below it in magnitude, and floats range over a few octaves around it.
    """

    size: float
    signed: bool = True

    def sample(self, shape: tuple[int, ...], element: str, seed: tuple[int, ...]) -> Array:
        """Draws a tensor. Floats stay clear of zero, where they would be poor divisors."""
        random = np.random.default_rng(seed)
        dtype = dtype_of(element)
        if is_complex(element):
            parts = self.sample((*shape, 2), "f64", seed)
            return np.asarray(parts[..., 0] + 1j * parts[..., 1], dtype)
        if not is_float(element):
            high = int(self.size)
            return np.asarray(random.integers(-high if self.signed else 0, high, shape, dtype))
        octaves = random.random(shape, np.float32) * 4 - 3
        signs = random.integers(0, 2, shape, np.int8) * 2 - 1 if self.signed else 1
        return np.asarray(np.exp2(octaves) * self.size * signs).astype(dtype)


def distributions_for(element: str, is_tensor: bool = True) -> tuple[Distribution, ...]:
    """Gives ever tamer distributions, equally many for every type.

    The steps first narrow wide integers, which are biases more often than not, then everything,
    and then give up negative numbers.
    """
    if is_float(element):
        return (
            Distribution(1),
            Distribution(1),
            Distribution(1 / 8),
            Distribution(1, signed=False),
            Distribution(1 / 8, signed=False),
        )
    if element == "i1" or not is_tensor:
        # A bare integer tends to be a size or a trip count.
        return (Distribution(2 if element == "i1" else 8, signed=False),) * 5
    whole = 1 << bits(element) - 1
    narrow = min(whole, 16)
    return (
        Distribution(whole),
        Distribution(min(whole, 1000)),
        Distribution(narrow),
        Distribution(narrow, False),
        Distribution(2, False),
    )
