"""Summaries of the dispatches that the real compiler forms."""

import subprocess
from pathlib import Path

import pytest
from iree.compiler import ir
from iree.compiler.tools.binaries import find_tool

from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import Family
from dispatch_ir.graph import Binding, Dispatch
from dispatch_ir.mlir.function import read_function
from dispatch_ir.mlir.view import spec_view
from dispatch_ir.problem import Problem
from tests.support.records import TARGET

KERNELS = Path(__file__).parents[2] / "examples" / "kernels"
FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-triple=x86_64-unknown-linux",
    "--iree-llvmcpu-target-cpu=x86-64-v3",
    "--compile-to=executable-sources",
)


def summaries(kernel, *flags):
    """Summarizes each dispatch of a kernel, with 64 for every dynamic size."""
    command = [find_tool("iree-compile"), KERNELS / f"{kernel}.mlir", *FLAGS, *flags]
    module = ir.Module.parse(subprocess.check_output(command), ir.Context())
    dispatches = [read_function(function).dispatch for function in spec_view(module)]
    return [summarize(Problem(each, (64,) * len(each.scalars), TARGET)) for each in dispatches]


@pytest.mark.parametrize(
    ("kernel", "description"),
    [
        ("attention_wide_head", "attention 2x96x256x256x96 f32"),
        ("batch_matmul_f16", "batch_matmul 2x64x3072x128 f16"),
        ("bert_matmul_i8_384x128x512", "matmul 384x128x512 i8->i32"),
        ("bert_normalize_quantize", "elementwise 1536x384 f32->i8"),
        ("conv_nchw_bias", "conv 1x64x64x320x32x3x3 f32 (CHW,FCHW->FHW) + elementwise"),
        ("dequant_i4_matvec", "matmul 1x2752x4096 f32 (K,NK->N)"),
        ("depthwise_nhwc_dilated", "depthwise 1x33x33x480x3x3 f32 (HWC,HWC->HWC dilation 4x4)"),
        ("embedding_gather_f16", "gather 128x128 f16->f32"),
        (
            "matmul_transposed_dynamic_f32_f16",
            "matmul 64x1080x3200 f32,f16->f32 (MK,NK->MN; dynamic M)",
        ),
        ("maxpool_nchw", "pooling 1x56x56x64x3x3 f32 (CHW->CHW stride 2x2)"),
        ("reduce_max_outer_axes_odd", "reduction 151x40000 f32 (KM->M)"),
        ("softmax_rows", "softmax 1536x384 f32 + reduction, elementwise"),
        ("transpose_requantize_i8", "transpose 1536x384 i8"),
        ("unpack_slice_add", "unpack 50x384 f32 (tiles 16x16)"),
    ],
)
def test_description(kernel, description):
    assert description in [each.description for each in summaries(kernel)]


def test_a_packed_matmul_keeps_its_sizes_and_is_less_plain():
    (plain,) = summaries("matmul_f32_127x251x509")
    tiled = summaries("matmul_f32_127x251x509", "--iree-opt-data-tiling")
    (packed,) = (each for each in tiled if each.family is not Family.PACK)
    assert (packed.family, packed.named_sizes) == (plain.family, {"M": 127, "N": 251, "K": 509})
    assert plain.complexity < packed.complexity


def test_fused_ops_tell_equal_shapes_apart():
    found = sorted(summaries("same_shape_different_epilogues"), key=lambda each: each.complexity)
    assert [each.fused for each in found] == [(), ("elementwise",), ("transpose",)]


def test_work_and_traffic():
    (matmul,) = summaries("bert_matmul_i8_384x128x512")
    assert matmul.operations == 2 * 384 * 128 * 512
    assert matmul.bytes_moved == 384 * 512 + 512 * 128 + 4 * 384 * 128
    (gather,) = summaries("embedding_gather_f16")
    assert gather.bytes_moved < 30522 * 128 * 2 / 10


def test_an_unreadable_dispatch_is_described_by_its_buffers():
    dispatch = Dispatch("sort", (Binding((4, 8), "f32", "readwrite"),), (), (), None, "a sort")
    assert summarize(Problem(dispatch, (), TARGET)).description == "other 4x8 f32"
