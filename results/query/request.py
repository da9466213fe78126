"""Reads an op, a shape and a type as people type them."""

import difflib
import math
import re
from dataclasses import dataclass

from dispatch_ir.families.summary import SIZE_NAMES, Family, Summary, fold
from results.errors import ResultsError

Form = tuple[Family, tuple[int, ...]]

_FAMILIES = [family for family in Family if family is not Family.CUSTOM]
_MATVEC = "matvec"
_LAYER_NORM = ("layernorm", "layer_norm")
_OPS = {
    **{family.value: family for family in _FAMILIES},
    **dict.fromkeys(("gemm", "mmt4d", _MATVEC), Family.MATMUL),
    **dict.fromkeys(("conv2d", "conv_2d", "convolution"), Family.CONV),
    **dict.fromkeys(("pool", "maxpool", "avgpool"), Family.POOLING),
    **dict.fromkeys(("reduce", "argmax"), Family.REDUCTION),
    **dict.fromkeys(_LAYER_NORM, Family.NORMALIZATION),
    **dict.fromkeys(("cumsum", "cumprod"), Family.SCAN),
    **dict.fromkeys(("scatter_add", "index_add"), Family.SCATTER),
    "argsort": Family.SORT,
    "top_k": Family.TOPK,
    "rfft": Family.FFT,
    "bmm": Family.BATCH_MATMUL,
    "depthwise_conv": Family.DEPTHWISE,
}
_TYPE_NAMES = {"float": "f32", "half": "f16", "double": "f64", "bool": "i1", "index": "index"}
_TYPE_PATTERNS = {
    r"(?:[su]?i|u|s|u?int)(1|2|4|8|16|32|64)": "i",
    r"(?:f|fp|float)(16|32|64)": "f",
    r"(?:bf|bfloat)(16)": "bf",
    r"(?:f|float)([468])_?(e\dm\d\w*)": "f",
}
_SEPARATOR = r"[\s,x\N{MULTIPLICATION SIGN}*]+"


@dataclass(frozen=True)
class Request:
    """What a query asks for.

    Attributes:
        forms: Each family and sizes under which IREE may present the op, the literal one first.
        elements: One type, that of the narrowest input; or the inputs' and perhaps the result's.
        reduces_twice: Whether the op has two reductions, which IREE may put in two dispatches.
    """

    forms: tuple[Form, ...]
    elements: tuple[str, ...]
    reduces_twice: bool = False

    @property
    def op(self) -> Summary:
        """The op as it was typed."""
        return Summary(*self.forms[0], self.elements)

    @property
    def plain_op(self) -> Summary:
        """The op as IREE presents it when nothing is fused with it."""
        if self.op.family is Family.MATMUL:  # Its other form is the transposed op.
            return self.op
        return Summary(*self.forms[-1], self.elements)

    def is_whole_in(self, summary: Summary) -> bool:
        """Tells whether a dispatch of the op's family computes all of it."""
        return not self.reduces_twice or Family.REDUCTION in summary.fused

    def has_types_of(self, summary: Summary) -> bool:
        if len(self.elements) == 1:
            return self.elements == (summary.element,)
        inputs_as_one = (*dict.fromkeys(summary.elements[:-1]), *summary.elements[-1:])
        return self.elements in (summary.elements, summary.elements[:-1], inputs_as_one)


def parse_request(op: str, shape: str, element: str) -> Request:
    """Reads the three words of a query, such as ``matmul``, ``384x128x512`` and ``int8``.

    Raises:
        ResultsError: If one of them cannot be read.
    """
    word = op.strip().lower().removeprefix("linalg.").replace("-", "_")
    if word not in _OPS:
        close = difflib.get_close_matches(word, _OPS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(_FAMILIES)}"
        raise ResultsError(f"unknown op {op!r}: {hint}")
    if word == _MATVEC:
        rows, depth = parse_shape(shape, ("M", "K"))
        forms: list[Form] = [(Family.MATMUL, (rows, 1, depth))]
    else:
        forms = [(_OPS[word], parse_shape(shape, SIZE_NAMES[_OPS[word]], folds=True))]
    reduces_twice = word in (Family.SOFTMAX, *_LAYER_NORM)
    return Request((*forms, *_other_forms(*forms[0])), parse_types(element), reduces_twice)


def parse_shape(text: str, names: tuple[str, ...], folds: bool = False) -> tuple[int, ...]:
    """Reads sizes, in order or by name. With ``folds``, two names take a shape of any rank."""
    usage = f"give {'x'.join(names)}, or {','.join(f'{name}=...' for name in names)}"
    given, sizes = read_sizes(text, usage)
    if "=" in text:
        if sorted(given) != sorted(names):
            raise ResultsError(f"the shape {text!r} must name each size once: {usage}")
        return tuple(sizes[given.index(name)] for name in names)
    if folds and len(names) == 2:
        return fold(sizes)
    if len(sizes) != len(names):
        raise ResultsError(f"the shape {text!r} has {len(sizes)} sizes, not {len(names)}: {usage}")
    return sizes


def read_sizes(text: str, usage: str) -> tuple[list[str], tuple[int, ...]]:
    """Gives the name that stands before each size, if any does, and the sizes."""
    tidy = re.sub(r"\s*=\s*", "=", text.strip().strip("()[]<>").lower())
    parts = [part.rpartition("=") for part in re.split(_SEPARATOR, tidy) if part]
    if not parts or not all(re.fullmatch(r"[0-9]{1,18}", size) for _, _, size in parts):
        raise ResultsError(f"cannot read the shape {text!r}: {usage}")
    return [name.upper() for name, _, _ in parts], tuple(int(size) for _, _, size in parts)


def parse_types(text: str) -> tuple[str, ...]:
    """Reads ``int8``, ``float32`` or ``i8,i8->i32`` into MLIR's signless spellings."""
    words = re.split(r"\s*(?:,|->|(?<=\d)x)\s*", text.strip().lower())
    return tuple(_parse_type(word, text) for word in words)


def _parse_type(word: str, text: str) -> str:
    if word in _TYPE_NAMES:
        return _TYPE_NAMES[word]
    for pattern, prefix in _TYPE_PATTERNS.items():
        if found := re.fullmatch(pattern, word):
            return prefix + "".join(found.groups()).upper()
    raise ResultsError(
        f"cannot read the type {text!r}: give one such as f32, bf16, i8 or i8,i8,i32"
    )


def _other_forms(family: Family, sizes: tuple[int, ...]) -> list[Form]:
    """IREE drops unit dims and merges loops, which can change an op's sizes or its family."""
    match family, sizes:
        case Family.MATMUL, (rows, columns, depth) if 1 in (rows, columns):
            return [(family, (columns, rows, depth))]
        case Family.BATCH_MATMUL, (1, *rest):
            return [(Family.MATMUL, tuple(rest))]
        case Family.CONV, (batch, height, width, channels, filters, 1, 1):
            return [(Family.MATMUL, (batch * height * width, filters, channels))]
        case ((Family.ELEMENTWISE | Family.COPY), _):
            return [(family, (1, math.prod(sizes)))]
    return []
