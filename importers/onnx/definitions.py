"""The table of ONNX's ops, and what their definitions share.

A definition's positional parameters are the op's inputs, and its keywords are the attributes that
it knows, in snake case. A node with any other attribute is refused. Three keywords are no
attributes: ``version`` is the opset, ``results`` the number of outputs, and ``scope`` a ``Scope``.
A keyword whose type is a dataclass takes the attributes that are its fields.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any, TypeVar

import onnx

from importers.errors import ShapeError, UnsupportedError
from importers.tensors.scalars import I64, DType, Scalar, Size, size, span, where
from importers.tensors.values import Constant, Tensor

MICROSOFT = "com.microsoft"
NOT_ATTRIBUTES = ("version", "results", "scope")
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    """What an op means.

    Attributes:
        widens: Whether it gets floats of 16 bits as ``f32``, as onnxruntime's kernels do.
    """

    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    widens: bool

    @cached_property
    def records(self) -> dict[str, Any]:
        """The class of each keyword that takes several attributes."""
        kinds = {name: each.annotation for name, each in self.parameters.items()}
        return {
            name: kind
            for name, kind in kinds.items()
            if is_dataclass(kind)
            and kind is not Tensor
            and kind is not Scalar
            and name not in NOT_ATTRIBUTES
        }


DEFINITIONS: dict[tuple[str, str], Definition] = {}
"""By domain and name."""


def op(*names: str, domain: str = "", widens: bool = True) -> Callable[[_Function], _Function]:
    """Makes a function the definition of some ops."""

    def register(function: _Function) -> _Function:
        definition = Definition(function, inspect.signature(function).parameters, widens)
        DEFINITIONS.update({(domain, name): definition for name in names})
        return function

    return register


class UnknownAxesError(UnsupportedError):
    """Axes come from data, so the op has to be written once for each choice of them."""

    def __init__(self, axes: Tensor, rank: int) -> None:
        super().__init__("with axes that are not known before the model runs")
        self.axes, self.rank = axes, rank


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank


def axes_of(axes: Tensor, rank: int) -> list[int]:
    if not isinstance(axes, Constant):
        raise UnknownAxesError(axes, rank)
    return [axis_of(int(axis), rank) for axis in axes.array.flat]


def sizes_of(tensor: Tensor) -> list[Size]:
    return [size(item.to(I64)) for item in tensor.items()]


def numbers_of(tensor: Tensor, what: str) -> Sequence[Any]:
    if not isinstance(tensor, Constant):
        raise UnsupportedError(f"with {what} that is not known before the model runs")
    return list(tensor.array.ravel().tolist())


def from_end(at: Scalar, extent: Size) -> Scalar:
    """A negative index counts from the end."""
    wide = at.to(I64)
    return wide if span(wide)[0] >= 0 else where(wide < 0, wide + extent, wide)


def dtype_of(code: int) -> DType:
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def one_of(what: str, value: Any, *known: Any) -> None:
    if value not in known:
        raise UnsupportedError(f"with {what} {value!r}")
