"""Hypothesis strategies that draw small programs of each op family."""

from dataclasses import dataclass

from hypothesis import strategies as st

SIZES = st.sampled_from([33, 17, 2, 7, 48, 64, 5, 70, 131])
SMALL = st.sampled_from([3, 2, 5, 1])
PAD_FUSION = "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops"
FUSION = "--iree-dispatch-creation-enable-aggressive-fusion"


@dataclass(frozen=True)
class Drawn:
    text: str
    inputs: tuple[str, ...]
    flags: tuple[str, ...] = ()


def spelled(shape, element):
    return "x".join([*map(str, shape), element])


def tensor(shape, element):
    return f"tensor<{spelled(shape, element)}>"


def program(operands, result, body, flags=(), declared=None):
    """Wraps a body that takes %a0, %a1, ... and defines %result."""
    types = declared or [tensor(*operand) for operand in operands]
    arguments = ", ".join(f"%a{n}: {each}" for n, each in enumerate(types))
    text = f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %result : {result}\n}}\n"
    return Drawn(text, tuple(spelled(*operand) for operand in operands), tuple(flags))


def filled(name, kind, element, value=None, sizes=""):
    value = value or ("0" if element.startswith("i") else "0.0")
    return f"""
    %{name}_value = arith.constant {value} : {element}
    %{name}_empty = tensor.empty({sizes}) : {kind}
    %{name} = linalg.fill ins(%{name}_value : {element}) outs(%{name}_empty : {kind}) -> {kind}"""


def generic(loops, reduced, maps):
    spelled_maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in maps)
    kinds = ", ".join('"reduction"' if loop in reduced else '"parallel"' for loop in loops)
    return f"linalg.generic {{indexing_maps = [{spelled_maps}], iterator_types = [{kinds}]}}"


def multiply_add(element, total, widen):
    kind = "i" if total.startswith("i") else "f"
    casts = "".join(f"%{v}w = arith.{widen} %{v} : {element} to {total}\n" for v in "xy" if widen)
    x, y = ("%xw", "%yw") if widen else ("%x", "%y")
    return f"""{{
    ^bb0(%x: {element}, %y: {element}, %sum: {total}):
      {casts}%product = arith.mul{kind} {x}, {y} : {total}
      %next = arith.add{kind} %sum, %product : {total}
      linalg.yield %next : {total}
    }}"""


PRODUCT_TYPES = st.sampled_from(
    [
        ("f32", "f32", None),
        ("i8", "i32", "extsi"),
        ("i8", "i32", "extui"),
        ("f16", "f16", None),
        ("bf16", "f32", "extf"),
        ("i16", "i32", "extsi"),
    ]
)


@st.composite
def matmuls(draw):
    element, total, widen = draw(PRODUCT_TYPES)
    sizes = {"b": draw(SMALL), "m": draw(SIZES), "n": draw(SIZES), "k": draw(SIZES)}
    layouts = [
        draw(st.sampled_from(each)) for each in (("bmk", "bkm"), ("bkn", "bnk"), ("bmn", "bnm"))
    ]
    dynamic = draw(st.sampled_from(["", "m", "k", "mnk"]))
    left, right, out = (
        tensor(["?" if loop in dynamic else sizes[loop] for loop in layout], each)
        for layout, each in zip(layouts, (element, element, total), strict=True)
    )
    body = f"""
    %m_axis = arith.constant {layouts[0].index("m")} : index
    %n_axis = arith.constant {layouts[1].index("n")} : index
    %m = tensor.dim %a0, %m_axis : {left}
    %n = tensor.dim %a1, %n_axis : {right}
    {filled("init", out, total, sizes=", ".join(f"%{x}" for x in layouts[2] if x in dynamic))}
    %result = {generic("bmnk", "k", map(", ".join, layouts))}
      ins(%a0, %a1 : {left}, {right}) outs(%init : {out})
      {multiply_add(element, total, widen)} -> {out}"""
    operands = [([sizes[loop] for loop in layout], element) for layout in layouts[:2]]
    return program(operands, out, body, declared=[left, right])


@st.composite
def convolutions(draw, depthwise=False):
    element, total, widen = draw(PRODUCT_TYPES)
    stride, dilation, pad = draw(st.tuples(*(st.integers(*r) for r in ((1, 2), (1, 2), (0, 1)))))
    sizes = {"h": draw(SMALL) + 1, "w": draw(SIZES), "c": draw(st.sampled_from([3, 8, 21])), "y": 3}
    sizes |= {"x": draw(st.sampled_from([3, 2])), "f": draw(st.sampled_from([19, 4, 32]))}
    last = "c" if depthwise else "f"
    window = "yxc" if depthwise else "yxcf"
    layouts = draw(
        st.sampled_from([("hwc", window, f"hw{last}"), ("chw", window[::-1], f"{last}hw")])
    )
    taps = {"h": "y", "w": "x"}
    reach = {x: (sizes[x] - 1) * stride + (sizes[t] - 1) * dilation + 1 for x, t in taps.items()}
    margins = [pad * (loop in taps) for loop in layouts[0]]
    padded = [reach.get(loop, sizes[loop]) for loop in layouts[0]]
    image = [size - margin for size, margin in zip(padded, margins, strict=True)]
    weights, out = [sizes[x] for x in layouts[1]], tensor([sizes[x] for x in layouts[2]], total)
    moving = ", ".join(
        f"{x} * {stride} + {taps[x]} * {dilation}" if x in taps else x for x in layouts[0]
    )
    loops = layouts[2] + ("yx" if depthwise else "yxc")
    margin = draw(st.sampled_from("01")) + ("" if element.startswith("i") else ".0")
    body = f"""
    %margin = arith.constant {margin} : {element}
    %padded = tensor.pad %a0 low{margins} high[0, 0, 0] {{
    ^bb0(%i: index, %j: index, %k: index):
      tensor.yield %margin : {element}
    }} : {tensor(image, element)} to {tensor(padded, element)}
    {filled("init", out, total)}
    %result = {generic(loops, loops[3:], [moving, *map(", ".join, layouts[1:])])}
      ins(%padded, %a1 : {tensor(padded, element)}, {tensor(weights, element)})
      outs(%init : {out}) {multiply_add(element, total, widen)} -> {out}"""
    return program([(image, element), (weights, element)], out, body, [PAD_FUSION])


@st.composite
def reductions(draw):
    op, element, start = draw(
        st.sampled_from(
            [
                ("addf", "f32", "1.0"),
                ("maximumf", "f32", "0xFF800000"),
                ("minimumf", "f16", "0x7C00"),
                ("addi", "i32", "5"),
                ("maxsi", "i8", "-128"),
            ]
        )
    )
    shape = [draw(SMALL), draw(SIZES), draw(SIZES)]
    axes = draw(st.sampled_from([[2], [1], [0, 2], [0, 1, 2]]))
    out = tensor([size for axis, size in enumerate(shape) if axis not in axes], element)
    body = f"""{filled("init", out, element, start)}
    %result = linalg.reduce {{ arith.{op} }} ins(%a0 : {tensor(shape, element)})
      outs(%init : {out}) dimensions = {axes}"""
    return program([(shape, element)], out, body)


@st.composite
def softmaxes(draw):
    shape = [draw(SIZES), draw(SIZES)]
    kind = tensor(shape, "f32")
    body = f"""%empty = tensor.empty() : {kind}
    %result = linalg.softmax dimension({draw(st.sampled_from([1, 0]))})
      ins(%a0 : {kind}) outs(%empty : {kind}) -> {kind}"""
    return program([(shape, "f32")], kind, body, [FUSION])


@st.composite
def layouts(draw):
    element = draw(st.sampled_from(["f32", "i8", "bf16"]))
    shape, tiles = [draw(SIZES), draw(SIZES)], draw(st.sampled_from([[16, 2], [8, 8], [4, 1]]))
    packed = [-(-size // tile) for size, tile in zip(shape, tiles, strict=True)] + tiles
    tiling = f"inner_dims_pos = [0, 1] inner_tiles = {tiles} into %empty"
    op, source, target = draw(
        st.sampled_from(
            [("transpose", shape, shape[::-1]), ("pack", shape, packed), ("unpack", packed, shape)]
        )
    )
    before, after = tensor(source, element), tensor(target, element)
    body = filled("out", after, element) + f"\n%empty = tensor.empty() : {after}\n%result = "
    types, padding = f"{before} -> {after}", f"padding_value(%out_value : {element})"
    operands = f"ins(%a0 : {before}) outs(%empty : {after})"
    body += {
        "transpose": f"linalg.transpose {operands} permutation = [1, 0]",
        "pack": f"linalg.pack %a0 {padding} {tiling} : {types}",
        "unpack": f"linalg.unpack %a0 {tiling} : {types}",
    }[op]
    return program([(source, element)], after, body)


@st.composite
def attentions(draw, elements=("f32", "f16")):
    element = draw(st.sampled_from(elements))
    batch, queries, keys, head, width = draw(st.tuples(SMALL, SIZES, SIZES, SIZES, SIZES))
    shapes = [[batch, queries, head], [batch, keys, head], [batch, keys, width]]
    maps = ["b, q, d", "b, k, d", "b, k, v", "", "b, q, v"]
    types = [tensor(shape, element) for shape in shapes] + [element]
    names = "%a0, %a1, %a2, %scale"
    if draw(st.booleans()):
        shapes.append([queries, keys])
        maps.insert(4, "q, k")
        types, names = [*types, tensor(shapes[-1], element)], f"{names}, %a3"
    out = tensor([batch, queries, width], element)
    body = f"""%scale = arith.constant 0.25 : {element}
    %empty = tensor.empty() : {out}
    %result = iree_linalg_ext.attention
      <indexing_maps = [{", ".join(f"affine_map<(b, q, d, k, v) -> ({each})>" for each in maps)}]>
      ins({names} : {", ".join(types)}) outs(%empty : {out}) {{
    ^bb0(%score: f32):
      iree_linalg_ext.yield %score : f32
    }} -> {out}"""
    return program([(shape, element) for shape in shapes], out, body)
