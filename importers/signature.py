"""The names and types that a model gives its inputs and outputs, which its module carries along.

They are JSON, under the key ``tuner.signature`` of the function's reflection.
"""

import json
from collections.abc import Sequence

from iree.compiler import ir

from importers.formats import Port

KEY = "tuner.signature"
VERSION = 1


def declare(
    function: ir.Operation, inputs: Sequence[Port], outputs: Sequence[Port], **facts: object
) -> None:
    """Also has unsigned results returned as such. Inside a module, integers have no sign.

    Args:
        facts: ``keeps_state``; the model's ``metadata``; and for a fixed cache, the ``step`` by
            which a call fills it, as a number or as an input's position and axis.
    """
    kind = function.attributes["function_type"].value
    sides = {
        name: [_described(port, each) for port, each in zip(ports, types, strict=True)]
        for name, ports, types in (
            ("inputs", inputs, kind.inputs),
            ("outputs", outputs, kind.results),
        )
    }
    text = ir.StringAttr.get(json.dumps({"version": VERSION, **sides, **facts}))
    function.attributes["iree.reflection"] = ir.DictAttr.get({KEY: text})
    function.attributes["res_attrs"] = ir.ArrayAttr.get(list(map(_encoding, outputs, kind.results)))


def input_names(function: ir.OpView) -> list[str]:
    """Gives none for a function that was not imported."""
    attributes = function.attributes
    if "iree.reflection" not in attributes or KEY not in attributes["iree.reflection"]:
        return []
    return [each["name"] for each in json.loads(attributes["iree.reflection"][KEY].value)["inputs"]]


def _described(port: Port, kind: ir.Type) -> dict[str, object]:
    """A size is a number if the module fixes it, and otherwise its name, if it has one."""
    names = port.shape if len(port.shape) == kind.rank else (None,) * kind.rank
    free = (name if isinstance(name, str) else None for name in names)
    shape = [n if n >= 0 else name for n, name in zip(kind.shape, free, strict=True)]
    return {"name": port.name, "dtype": port.dtype, "shape": shape, "cache": port.cache}


def _encoding(port: Port, kind: ir.Type) -> ir.Attribute:
    if not port.dtype.startswith("uint"):
        return ir.DictAttr.get({})
    unsigned = ir.IntegerType.get_unsigned(int(port.dtype.removeprefix("uint")))
    return ir.DictAttr.get(
        {"iree.abi.encoding": ir.TypeAttr.get(ir.RankedTensorType.get(kind.shape, unsigned))}
    )
