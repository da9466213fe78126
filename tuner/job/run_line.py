"""Spells a job's first call for ``iree-run-module``, which reads less than the tuner does."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dispatch_ir.storage import to_bytes
from results.export.folder import copied_input, zeros
from tuner.frontend.inputs import Call

_TYPED = re.compile(r"(\d+x)*([if]\d+|bf16)=[^@].*|(\d+x)*([if]\d+|bf16)=@.*\.bin", re.S)
_NPY_MAGIC = b"\x93NUMPY\x01"


@dataclass
class RunInputs:
    """The ``--input`` values, and the data of those that must be copied into the export."""

    spellings: list[str] = field(default_factory=list)
    copies: list[bytes] = field(default_factory=list)


def run_inputs(call: Call) -> RunInputs:
    """Keeps what the user wrote where the tool reads that alike. Generated data becomes zeros."""
    found = RunInputs()
    for each, kind in zip(call.inputs, call.spellings, strict=True):
        if each.data is None or not each.data.size:
            found.spellings.append(zeros(kind))
        elif not each.parameter.is_tensor:
            found.spellings.append(str(each.data.item() + 0))
        elif _TYPED.fullmatch(each.text) or _is_plain_npy(each.text):
            found.spellings.append(each.text)
        else:
            found.spellings.append(copied_input(kind, len(found.copies)))
            found.copies.append(to_bytes(each.data, each.parameter.element).tobytes())
    return found


def _is_plain_npy(text: str) -> bool:
    """Tells an array of ordinary numbers in C's order, and in this machine's order of bytes."""
    if not re.fullmatch(r"@.*\.npy", text):
        return False
    with Path(text[1:]).open("rb") as file:
        if file.read(len(_NPY_MAGIC) + 1)[:-1] != _NPY_MAGIC:
            return False
        _, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    return dtype.isnative and dtype.kind in "biuf" and not is_fortran
