"""Small programs of one scan, scatter, sort, top-k, FFT or complex op."""

from hypothesis import strategies as st

from tests.support.drawn_programs import SIZES, SMALL, filled, generic, program, tensor


def _region(element, names, body, gives=None):
    arguments = ", ".join(f"%{name}: {element}" for name in names)
    return f"{{\n^bb0({arguments}):\n{body}\niree_linalg_ext.yield %r : {gives or element}\n}}"


def scan(shape, axis, element, op, inclusive):
    whole, rest = tensor(shape, element), tensor(shape[:axis] + shape[axis + 1 :], element)
    body = f"""{filled("start", rest, element, "3" if element.startswith("i") else "3.0")}
    %empty = tensor.empty() : {whole}
    %result, %last = iree_linalg_ext.scan dimension({axis}) inclusive({str(inclusive).lower()})
      ins(%a0 : {whole}) outs(%empty, %start : {whole}, {rest})
      {_region(element, "xy", f"%r = arith.{op} %x, %y : {element}")} -> {whole}, {rest}"""
    return program([(shape, element)], whole, body)


def scatter(batch, rows, width, element, op):
    operands = [((batch, *width), element), ((batch,), "i32"), ((rows, *width), element)]
    updates, indices, original = (tensor(*operand) for operand in operands)
    body = f"""%result = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
      ins(%a0, %a1 : {updates}, {indices}) outs(%a2 : {original})
      {_region(element, "xy", f"%r = arith.{op} %x, %y : {element}")} -> {original}"""
    return program(operands, original, body)


def _comparison(element, test):
    kind = "cmpi s" if element.startswith("i") else "cmpf o"
    return f"%r = arith.{kind}{test}, %x, %y : {element}"


def sort(shape, axis, element, test):
    """Sorts the second operand by the first."""
    kind = tensor(shape, element)
    body = f"""%empty = tensor.empty() : {kind}
    %keys, %result = iree_linalg_ext.sort dimension({axis}) ins(%a0, %a1 : {kind}, {kind})
      outs(%empty, %empty : {kind}, {kind})
      {_region(element, "xypq", _comparison(element, test), "i1")} -> {kind}, {kind}"""
    return program([(shape, element)] * 2, kind, body)


def top_k(rows, length, count, element, test):
    whole, best = tensor((rows, length), element), tensor((rows, count), element)
    places = tensor((rows, count), "i32")
    body = f"""%empty = tensor.empty() : {best}
    %nowhere = tensor.empty() : {places}
    %best, %result = iree_linalg_ext.topk_v2 dimension(1) is_sorted ins(%a0 : {whole})
      outs(%empty, %nowhere : {best}, {places})
      {_region(element, "xy", _comparison(element, test), "i1")} -> {best}, {places}"""
    return program([((rows, length), element)], places, body)


def rfft(batch, length):
    whole, half = tensor((*batch, length), "f32"), tensor((*batch, length // 2 + 1), "complex<f32>")
    body = f"%result = stablehlo.fft %a0, type = RFFT, length = [{length}] : ({whole}) -> {half}"
    return program([((*batch, length), "f32")], half, body)


def complex_product(rows, columns, op):
    element = "complex<f32>"
    whole, row = tensor((rows, columns), element), tensor((columns,), element)
    body = f"""%empty = tensor.empty() : {whole}
    %result = {generic("ij", "", ["i, j", "j", "i, j"])}
      ins(%a0, %a1 : {whole}, {row}) outs(%empty : {whole}) {{
      ^bb0(%x: {element}, %y: {element}, %unused: {element}):
        %turned = complex.conj %y : {element}
        %r = complex.{op} %x, %turned : {element}
        linalg.yield %r : {element}
    }} -> {whole}"""
    return program([((rows, columns), element), ((columns,), element)], whole, body)


_SHAPES, _TESTS = st.tuples(st.sampled_from([3, 9, 2]), SIZES), st.sampled_from(["lt", "gt", "ge"])
_KEYS = st.sampled_from(["f32", "i8", "f16", "i64"])
_FOLDS = st.sampled_from([("f32", "addf"), ("i32", "addi"), ("f16", "addf"), ("f32", "maximumf")])
_UPDATES = st.sampled_from([("f16", "addf"), ("i32", "subi"), ("f32", "mulf")])


def scans(axes, folds=_FOLDS):
    return st.builds(lambda s, a, f, i: scan(s, a, *f, i), _SHAPES, axes, folds, st.booleans())


def ordered_scans():
    return scans(st.integers(0, 1), _UPDATES)


def scatters():
    widths = st.one_of(st.tuples(SIZES), st.tuples(SMALL, SIZES), st.just(()))
    return st.builds(lambda b, w, u: scatter(b, 5, w, *u), SIZES, widths, _UPDATES)


def sorts():
    return st.builds(sort, _SHAPES, st.integers(0, 1), _KEYS, _TESTS)


def top_ks():
    lengths, tests = st.sampled_from([70, 9, 301]), st.sampled_from(["gt", "lt"])
    return st.builds(top_k, SMALL, lengths, SMALL, _KEYS, tests)


def ffts():
    return st.builds(rfft, st.tuples(st.sampled_from([3, 10])), st.just(8))


def complex_products():
    return st.builds(complex_product, SIZES, SIZES, st.sampled_from(["mul", "sub"]))
