"""The windows that convolutions and pools slide over their input."""

from collections.abc import Sequence
from dataclasses import dataclass

from importers.errors import ShapeError
from importers.onnx.definitions import one_of
from importers.tensors.emission import require
from importers.tensors.movement import pad
from importers.tensors.scalars import Scalar, Size, maximum, scalar, size, where
from importers.tensors.values import Point, Tensor


@dataclass(frozen=True)
class Sliding:
    """The attributes of an op that place its windows."""

    auto_pad: str = "NOTSET"
    pads: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    kernel_shape: Sequence[int] = ()
    ceil_mode: int = 0

    def axes(self, sizes: Sequence[Size], taps: Sequence[Size]) -> list["Axis"]:
        """Gives the window's way along each spatial axis of an input."""
        one_of("the padding", self.auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        rank = len(sizes)
        pads = self.pads if self.pads and self.auto_pad in ("", "NOTSET") else [0] * 2 * rank
        steps = self.strides or [1] * rank, self.dilations or [1] * rank
        if {len(taps), len(pads) // 2, *map(len, steps)} != {rank}:
            raise ShapeError(f"its window is not for {rank} spatial axes")
        rows = zip(sizes, taps, *steps, pads[:rank], pads[rank:], strict=True)
        return [Axis(*row) for row in rows]

    def over(self, x: Tensor, taps: Sequence[Size]) -> list["Axis"]:
        """Also works the automatic pads out, and checks that a window fits."""
        axes = self.axes(x.shape[2:], taps)
        if self.auto_pad.startswith("SAME"):
            axes = [each.keeping_size(self.auto_pad == "SAME_LOWER") for each in axes]
        axes = [each.rounding_up() if self.ceil_mode else each for each in axes]
        for each in axes:
            require(scalar(each.steps) > 0, "its window is larger than its input")
        return axes


@dataclass(frozen=True)
class Axis:
    """A spatial axis. Only the last window lies over ``overhang``, beyond the stated pad."""

    size: Size
    taps: Size
    stride: int
    dilation: int
    low: Size
    high: Size
    overhang: Size = 0

    @property
    def reach(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def steps(self) -> Size:
        return size(
            (self.size + self.low + self.high + self.overhang - self.reach) // self.stride + 1
        )

    def place(self, step: Size, tap: Size) -> Size:
        """Gives an index of the padded input."""
        return step * self.stride + tap * self.dilation

    def keeping_size(self, is_lower: bool) -> "Axis":
        last = (self.size - 1) // self.stride * self.stride
        total = size(maximum(last + self.reach - self.size, 0))
        low = size((total + is_lower) // 2)
        return Axis(self.size, self.taps, self.stride, self.dilation, low, size(total - low))

    def rounding_up(self) -> "Axis":
        """Adds a window that hangs over the end, if it starts before the pad there."""
        start = scalar(self.steps * self.stride)
        padded = self.size + self.low + self.high
        is_needed = (start - self.stride + self.reach < padded) & (start < self.size + self.low)
        overhang = size(where(is_needed, self.stride - 1, 0))
        return Axis(self.size, self.taps, self.stride, self.dilation, self.low, self.high, overhang)


def padded(x: Tensor, axes: Sequence[Axis], fill: Scalar | float = 0) -> Tensor:
    return pad(
        x, [0, 0, *(a.low for a in axes)], [0, 0, *(a.high + a.overhang for a in axes)], fill
    )


def places(axes: Sequence[Axis], steps: Point, taps: Point) -> list[Size]:
    return [axis.place(step, tap) for axis, step, tap in zip(axes, steps, taps, strict=True)]
