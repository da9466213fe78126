import pytest

from dispatch_ir.graph import (
    Apply,
    Attention,
    Binding,
    Constant,
    Extract,
    Load,
    Pack,
    Pad,
    Splat,
    Structured,
    Symbol,
    Window,
    operands_of,
)
from tests.support.lowering import KERNELS, assignments, kernel, mapped

FUSE_PADDING = "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops"
VARIANTS = {
    "--iree-opt-data-tiling": ["narrowing_cast_matmul_f16_dynamic", "batch_matmul_f16"],
    "--iree-opt-experimental-early-data-tiling": ["bert_matmul_requantize_i8"],
    "--iree-dispatch-creation-enable-aggressive-fusion": ["dequant_i4_matvec", "layernorm_768"],
    FUSE_PADDING: ["depthwise_nhwc_dilated"],
}


def dispatches(program, *flags):
    return [each.problem.dispatch for each in assignments(program, *flags)]


def below(node):
    yield node
    for operand in operands_of(node):
        yield from below(operand)


@pytest.mark.parametrize(
    ("name", "flags"),
    [(path.stem, ()) for path in sorted(KERNELS.glob("*.mlir"))]
    + [(name, (flag,)) for flag, names in VARIANTS.items() for name in names],
)
def test_every_kernel_is_readable(name, flags):
    found = dispatches(kernel(name), *flags)
    assert found
    assert all(each.stores and each.unreadable is None for each in found)


def test_a_named_op_has_maps_and_a_body():
    (dispatch,) = dispatches(kernel("bert_matmul_i8_384x128x512"))
    root = dispatch.root
    assert (root.name, root.extents, root.reductions) == ("linalg.matmul", (384, 128, 512), (2,))
    assert [each.weights for each in root.inputs[1].subscripts] == [(0, 0, 1), (0, 1, 0)]
    assert isinstance(root.outputs[0].tensor, Splat)
    assert root.yields[0].name == "arith.addi"
    assert dispatch.bindings[-1] == Binding((384, 128), "i32", "writeonly")


def test_dynamic_sizes_are_shared_symbols():
    (dispatch,) = dispatches(kernel("argmax_dynamic"))
    assert dispatch.scalars == ("index", "index")
    assert dispatch.bindings[0].shape == dispatch.root.extents == (Symbol(0), Symbol(1))
    assert dispatch.root.yields[0].operands[0].predicate == "ogt"


def test_attention_includes_its_normalization():
    (dispatch,) = dispatches(kernel("attention_f16"))
    assert isinstance(dispatch.root, Attention)
    assert dispatch.stores[0].tensor.op is dispatch.root
    assert (dispatch.root.scale.value, dispatch.stores[0].tensor.element) == (0.125, "f16")


def test_a_gather_extracts_from_its_source():
    gather, _ = dispatches(kernel("expert_gather_matmul_dynamic"))
    assert isinstance(gather.root, Structured)
    assert isinstance(gather.root.yields[0], Extract)


def test_a_copy_is_a_load_and_a_store():
    copy, _ = dispatches(kernel("conv_nchw_bias"))
    (store,) = copy.stores
    assert isinstance(store.tensor, Load)
    assert store.window == Window((0, 1, 1), (320, 64, 64), (1, 1, 1))
    assert [binding.access for binding in copy.bindings] == ["readonly", "readwrite"]


def test_fused_padding():
    (dispatch,) = dispatches(kernel("conv_nchw_bias"), FUSE_PADDING)
    assert [each.low for each in dispatch.tensors() if isinstance(each, Pad)] == [(0, 1, 1)]


def test_data_tiling_shows_mmt4d_and_packs():
    product, *packs = dispatches(kernel("matmul_f32_384x512x384"), "--iree-opt-data-tiling")
    assert product.root.name == "linalg.mmt4d"
    assert [type(each.root) for each in packs] == [Pack, Pack]


def test_affine_ops_become_arithmetic_and_tables_become_constants():
    body = """%table = arith.constant dense<[1.0, 2.0, 4.0]> : tensor<3xf32>
      %i = linalg.index 0 : index
      %shifted = affine.apply affine_map<(i) -> (i floordiv 2 + 1)>(%i)
      %parts:2 = affine.delinearize_index %shifted into (11, 3) : index, index
      %factor = tensor.extract %table[%parts#1] : tensor<3xf32>
      %r = arith.mulf %in, %factor : f32"""
    (dispatch,) = dispatches(mapped(body))
    nodes = list(below(dispatch.stores[0].tensor))
    assert all(node.name.startswith("arith.") for node in nodes if isinstance(node, Apply))
    assert [node.values for node in nodes if isinstance(node, Constant)] == [(1, 2, 4)]


def test_an_unknown_op_is_reported_and_still_has_a_signature():
    program = """func.func @main(%x: tensor<8xi32>) -> tensor<i32> {
      %empty = tensor.empty() : tensor<i32>
      %y:2 = iree_linalg_ext.arg_compare dimension(0) ins(%x : tensor<8xi32>)
          outs(%empty, %empty : tensor<i32>, tensor<i32>) {
        ^bb0(%a: i32, %b: i32):
          %less = arith.cmpi slt, %a, %b : i32
          iree_linalg_ext.yield %less : i1
      } -> tensor<i32>, tensor<i32>
      return %y#1 : tensor<i32>
    }"""
    (rising,), (falling,) = dispatches(program), dispatches(program.replace("slt", "sgt"))
    assert "iree_linalg_ext.arg_compare" in rising.unreadable
    assert rising.signature != falling.signature
