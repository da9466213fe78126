"""Small programs for the emulated targets, and the mark of the tests that need the emulator."""

import shutil

import pytest

from tests.support.tools import TOOLS_ARE_REQUIRED

EMULATED = ("rv64", "rv64v", "aarch64", "aarch64-dotprod")

needs_emulator = pytest.mark.skipif(
    not shutil.which("qemu-riscv64") and not TOOLS_ARE_REQUIRED, reason="needs qemu-user"
)


def matmul(element: str, accumulator: str, m: int | str = 18, n: int = 37, k: int = 44) -> str:
    a, b, c = f"{m}x{k}x{element}", f"{k}x{n}x{element}", f"{m}x{n}x{accumulator}"
    return f"""
    func.func @main(%a: tensor<{a}>, %b: tensor<{b}>, %c: tensor<{c}>) -> tensor<{c}> {{
      %y = linalg.matmul ins(%a, %b : tensor<{a}>, tensor<{b}>) outs(%c : tensor<{c}>)
        -> tensor<{c}>
      return %y : tensor<{c}>
    }}"""


TRUNCATION = """
func.func @main(%x: tensor<64xf32>) -> tensor<64xi32> {
  %y = arith.fptosi %x : tensor<64xf32> to tensor<64xi32>
  return %y : tensor<64xi32>
}
"""

QUANTIZED_DEPTHWISE = """
!out = tensor<1x6x7x20xi32>
func.func @main(%x: tensor<1x8x9x20xi8>, %w: tensor<3x3x20xi8>) -> tensor<1x6x7x20xi8> {
  %zero = arith.constant 0 : i32
  %offset = arith.constant -128 : i32
  %scale = arith.constant 1234567890 : i64
  %shift = arith.constant 40 : i64
  %empty = tensor.empty() : !out
  %init = linalg.fill ins(%zero : i32) outs(%empty : !out) -> !out
  %sum = linalg.depthwise_conv_2d_nhwc_hwc_q
    {dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
    ins(%x, %w, %offset, %zero : tensor<1x8x9x20xi8>, tensor<3x3x20xi8>, i32, i32)
    outs(%init : !out) -> !out
  %narrow = tensor.empty() : tensor<1x6x7x20xi8>
  %y = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, c) -> (n, h, w, c)>,
                       affine_map<(n, h, w, c) -> (n, h, w, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%sum : !out) outs(%narrow : tensor<1x6x7x20xi8>) {
    ^bb0(%in: i32, %unused: i8):
      %wide = arith.extsi %in : i32 to i64
      %product = arith.muli %wide, %scale : i64
      %scaled = arith.shrsi %product, %shift : i64
      %byte = arith.trunci %scaled : i64 to i8
      linalg.yield %byte : i8
  } -> tensor<1x6x7x20xi8>
  return %y : tensor<1x6x7x20xi8>
}
"""
