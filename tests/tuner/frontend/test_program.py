import codecs
import os

import pytest

from dispatch_ir.problem import Problem
from search_spaces.pipeline import cheap_configs
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tests.support.tasks import KERNELS
from tuner.errors import InputError
from tuner.frontend.listing import applied_signatures

SQUARE = """// Élévation au carré.
func.func @"a square"(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = arith.mulf %x, %x : tensor<64xf32> loc("model.py":3:4)
  return %y : tensor<64xf32>
}
"""
DOUBLE = SQUARE.replace('"a square"', "double").replace("mulf", "addf")
TORCH = """
func.func @forward(%x: !torch.vtensor<[?,16],f32>, %unused: !torch.vtensor<[3],si64>)
    -> !torch.vtensor<[?,16],f32> {
  %y = torch.aten.tanh %x : !torch.vtensor<[?,16],f32> -> !torch.vtensor<[?,16],f32>
  return %y : !torch.vtensor<[?,16],f32>
}
"""


def signatures(listing):
    return [entry.dispatch.signature for entry in listing.entries]


def test_the_way_a_file_is_saved_changes_nothing(listing_of):
    plain = listing_of(SQUARE)
    for source in (
        codecs.BOM_UTF8 + SQUARE.replace("\n", "\r\n").encode(),
        plain.program.module.read(),
    ):
        assert signatures(listing_of(source)) == signatures(plain)


def test_only_the_chosen_functions_dispatches_are_listed(listing_of):
    chosen = listing_of(DOUBLE + SQUARE, function="a square")
    assert signatures(chosen) == signatures(listing_of(SQUARE))


def test_main_is_chosen_among_several(load):
    assert load(SQUARE + DOUBLE.replace("@double", "@main")).functions == ["main"]


def test_a_torch_function_has_tensor_parameters(load):
    program = load(TORCH, ["5x16xf32", "3xi64"])
    assert (program.calls[0].function, program.calls[0].inputs[0].shape) == ("forward", (5, 16))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (" \n", "is empty"),
        ("// Nothing.", "no public function"),
        (b"\x7fELF\0\0", "neither MLIR bytecode nor MLIR text"),
        (b"ML\xefR\x0d", r"mödel 1\.mlir: "),
        (SQUARE[:-30], r"mödel 1\.mlir:\d+:\d+: "),
        (SQUARE.replace("arith.mulf", "linalg.init_tensor"), r"mlir:3:8: .*linalg\.init_tensor"),
        (SQUARE.encode("utf-16"), "saved as UTF-8"),
        pytest.param(SQUARE.encode() + b" " * 5000 + b"\0", "saved as UTF-8", id="late NUL"),
        (SQUARE.replace("a square", "carré").encode("latin-1"), "is not UTF-8"),
        (SQUARE + DOUBLE, "pass --function with one of a square, double"),
        ("func.func @f(%x: tensor<2xcomplex<i8>>) { return }", "argument 1 of @f"),
    ],
)
def test_bad_files_are_refused(load, source, message):
    with pytest.raises(InputError, match=message):
        load(source)


def test_a_missing_file_is_refused(load, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load(tmp_path / "missing.mlir")


def test_a_pipe_is_refused_without_waiting_for_it(load, tmp_path):
    os.mkfifo(tmp_path / "pipe.mlir")
    with pytest.raises(InputError, match="a pipe"):
        load(tmp_path / "pipe.mlir")


def test_the_signatures_tell_whether_a_flag_changed_anything(listing_of):
    def changes(source):
        tiled = listing_of(source, flags=["--iree-opt-data-tiling"])
        return signatures(tiled) != signatures(listing_of(source))

    assert changes(KERNELS / "matmul_f32_127x251x509.mlir")
    assert not changes(SQUARE)


def test_a_spec_is_shown_to_reach_its_dispatch_and_no_other(listing_of, executor, target):
    listing = listing_of(KERNELS / "same_shape_different_epilogues.mlir")
    assert len(listing.entries) == 3
    entry = listing.entries[1]
    problem = Problem(entry.dispatch, (), target)
    spec = build_spec([Assignment(entry.site, problem, cheap_configs(problem)[0])])
    assert applied_signatures(listing, spec, executor) == {entry.name: entry.dispatch.signature}
    assert applied_signatures(listing, build_spec([]), executor) == {}
