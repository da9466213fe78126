"""What the kernel strategies promise beyond a right result on drawn programs."""

import platform
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from dispatch_ir.loop_nest.lowering import lower
from executors.base import Limits
from executors.local import LocalExecutor
from executors.outcome import Status
from executors.toolchain import compiler_path
from search_spaces.registry import spaces_for
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tests.support.drawn_programs import FUSION, filled
from tests.support.tasks import KERNELS, tasks_of


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(1) as made:
        yield made


def settled(task, strategy, **wish):
    return next(s for s in spaces_for(task.problem) if s.strategy == strategy).settle(wish)


def spec_of(task, config):
    return build_spec([Assignment(task.site, task.problem, config)])


def run(executor, task, config, *inputs):
    flags = [*task.flags, "--compile-from=executable-sources"]
    build = executor.compile(task.module, flags, spec_of(task, config), 60).result()
    assert build.status is Status.OK, build.reason
    return executor.run(build.output, "main", inputs, 60).result().outputs[0]


def assembly(kernel, task, config, folder):
    (folder / "spec.mlir").write_text(spec_of(task, config))
    options = ["--iree-codegen-tuning-spec-path=spec.mlir", "-o=out.vmfb"]
    dump = "--iree-hal-dump-executable-intermediates-to=."
    subprocess.run([compiler_path(), kernel, *task.flags, *options, dump], cwd=folder, check=True)
    return next(folder.glob("*.s")).read_text()


def row_reduction(folder, op, start, **options):
    path = folder / "rows.mlir"
    path.write_text(f"""func.func @main(%x: tensor<6x75xf32>) -> tensor<6xf32> {{
      {filled("init", "tensor<6xf32>", "f32", start)}
      %y = linalg.reduce {{ arith.{op} }} ins(%x : tensor<6x75xf32>)
        outs(%init : tensor<6xf32>) dimensions = [1]
      return %y : tensor<6xf32>
    }}""")
    return tasks_of(path, **options)[0]


@pytest.mark.parametrize(
    ("kernel", "flags"),
    [
        ("argmax_dynamic", []),
        ("bert_normalize_quantize", []),
        ("embedding_gather_f16", []),
        ("expert_gather_matmul_dynamic_f16", [FUSION]),
        ("layernorm_768", [FUSION]),
        ("same_shape_different_epilogues", [FUSION]),
        ("bert_matmul_requantize_i8", ["--iree-opt-data-tiling"]),
    ],
)
def test_the_first_guess_is_a_right_kernel(kernel, flags, executor):
    for task in tasks_of(KERNELS / f"{kernel}.mlir", flags=flags):
        config = spaces_for(task.problem)[0].seeds()[0]
        outcome = executor.try_config(task, config, Limits(60)).result()
        assert config.strategy != "pipeline"
        assert outcome.status is Status.OK, outcome.reason


def task_on(cpu, kernel, tmp_path, monkeypatch):
    targets = tmp_path / "targets.toml"  # Unlike "host", its CPU need not be this machine's.
    targets.write_text(
        f'version = 1\n[targets.other]\ntriple = "x86_64"\ncpu = "{cpu}"\nmeasure = "native"\n'
    )
    monkeypatch.setenv("TUNER_TARGETS", str(targets))
    [task] = tasks_of(kernel, target_name="other")
    return task


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(("cpu", "at_first"), [("znver4", True), ("znver2", False)])
def test_only_large_tiles_prefetch_the_next_panel_at_first(cpu, at_first, tmp_path, monkeypatch):
    task = task_on(cpu, KERNELS / "matmul_f32_1024.mlir", tmp_path, monkeypatch)
    fetches = [seed.knobs.get("next_panel") for seed in spaces_for(task.problem)[0].seeds()]
    assert fetches[0] is at_first
    assert True in fetches


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(("cpu", "instruction"), [("znver4", "vpdpbusd"), ("znver2", "vpmaddwd")])
def test_int8_reaches_the_widening_multiply_add(cpu, instruction, tmp_path, monkeypatch):
    kernel = KERNELS / "bert_matmul_i8_384x128x128.mlir"
    task = task_on(cpu, kernel, tmp_path, monkeypatch)
    assert instruction in assembly(kernel, task, settled(task, "contraction"), tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instructions")
def test_a_copy_into_a_window_divides_no_index(tmp_path, monkeypatch):
    (kernel := tmp_path / "copy.mlir").write_text("""
    func.func @main(%x: tensor<50x50x3xf32>, %y: tensor<53x53x3xf32>) -> tensor<53x53x3xf32> {
      %z = tensor.insert_slice %x into %y[1, 1, 0] [50, 50, 3] [1, 1, 1]
          : tensor<50x50x3xf32> into tensor<53x53x3xf32>
      return %z : tensor<53x53x3xf32>
    }""")
    task = task_on("znver4", kernel, tmp_path, monkeypatch)
    code = assembly(kernel, task, settled(task, "loops"), tmp_path).partition(".Lfunc_end0:")[0]
    assert "zmm" in code
    assert not re.search(r"\t(i?div|mulx|sar)", code)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "channels", "order", "vectors"),
    [
        ("znver4", 48, "vector_inner", 2),
        ("znver4", 240, "vector_outer", 2),
        ("znver4", 256, "vector_outer", 4),
        ("znver2", 240, "vector_inner", 2),
    ],
)
def test_a_large_filter_is_swept_in_parts(cpu, channels, order, vectors, tmp_path, monkeypatch):
    x, w, y = (f"tensor<{size}x{channels}xf32>" for size in ("1x18x18", "5x5", "1x14x14"))
    (kernel := tmp_path / "depthwise.mlir").write_text(f"""
    func.func @main(%x: {x}, %w: {w}) -> {y} {{
      {filled("init", y, "f32", "0.0")}
      %y = linalg.depthwise_conv_2d_nhwc_hwc ins(%x, %w : {x}, {w}) outs(%init : {y}) -> {y}
      return %y : {y}
    }}""")
    knobs = spaces_for(task_on(cpu, kernel, tmp_path, monkeypatch).problem)[0].seeds()[0].knobs
    assert (knobs["order"], knobs["vectors"]) == (order, vectors)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_tile_writes_whole_pixels(channels, executor, tmp_path):
    planes, pixels = f"tensor<{channels}x70xf32>", f"tensor<70x{channels}xf32>"
    (kernel := tmp_path / "pixels.mlir").write_text(f"""
    func.func @main(%x: {planes}) -> {pixels} {{
      %empty = tensor.empty() : {pixels}
      %y = linalg.transpose ins(%x : {planes}) outs(%empty : {pixels}) permutation = [1, 0]
      return %y : {pixels}
    }}""")
    [task] = tasks_of(kernel)
    config = spaces_for(task.problem)[0].seeds()[0]
    image = np.arange(70 * channels, dtype=np.float32).reshape(channels, 70)
    assert config.knobs["rows"] == channels
    np.testing.assert_array_equal(run(executor, task, config, image), image.T)


def test_strict_fp_adds_in_the_order_of_the_program(executor, tmp_path):
    task = row_reduction(tmp_path, "addf", "0.0", strict_fp=True)
    rows = np.random.default_rng(0).normal(size=(6, 75)).astype(np.float32)
    config = settled(task, "loops", reduce="along", ways=4, unroll=8)
    np.testing.assert_array_equal(run(executor, task, config, rows), np.cumsum(rows, axis=1)[:, -1])


@pytest.mark.parametrize(
    ("op", "start", "sign"), [("maximumf", "0xFF800000", 1), ("minimumf", "0x7F800000", -1)]
)
def test_extrema_on_bit_patterns_keep_nans_and_signed_zeros(op, start, sign, executor, tmp_path):
    task = row_reduction(tmp_path, op, start)
    rows = np.full((6, 75), -2.0, np.float32)
    specials = np.array([np.nan, -np.nan, -0.0, 0.0, np.inf, -1.0], np.float32)
    rows[:, 70], rows[3, 5], rows[5, 9] = specials, -0.0, -np.inf
    config = settled(task, "loops", reduce="along", integer_extrema=True)
    found = run(executor, task, config, sign * rows)
    assert config.knobs["integer_extrema"]
    np.testing.assert_array_equal(found, sign * specials)
    np.testing.assert_array_equal(np.signbit(found[2:]), np.signbit(sign * specials[2:]))


@pytest.mark.parametrize(
    ("kernel", "direction"), [("softmax_rows", "along"), ("reduce_max_outer_axes_odd", "across")]
)
def test_the_first_guess_has_its_lanes_contiguous_in_memory(kernel, direction):
    [task] = tasks_of(KERNELS / f"{kernel}.mlir")
    knobs = spaces_for(task.problem)[0].seeds()[0].knobs
    assert knobs["reduce"] == direction
    assert knobs["lanes"] > 1


def test_blocks_shrink_to_fit_a_small_cache(executor):
    [task] = tasks_of(KERNELS / "batch_matmul_f16.mlir")
    small = replace(task.problem, target=replace(task.problem.target, l2_bytes=16 * 1024))
    task = replace(task, problem=small)
    config = settled(task, "contraction", depth_block=4096, inner_block=4096)
    assert spaces_for(small)[0].plan(config.knobs).scratch_bytes <= 16 * 1024
    assert executor.try_config(task, config, Limits(60)).result().status is Status.OK


@pytest.mark.slow
def test_the_example_of_a_users_own_strategy_gets_trials():
    script = KERNELS.parent / "custom_strategy.py"
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert ["register_rows", "ok"] in [line.split()[1:3] for line in printed.stdout.splitlines()]


@pytest.mark.parametrize(
    ("kernel", "flags"),
    [
        ("matmul_f32_127x251x509", []),
        ("matmul_f32_127x251x509", ["--iree-opt-data-tiling"]),
        ("matmul_transposed_dynamic_f32_f16", []),
    ],
)
def test_fetching_the_next_panel_changes_no_result(kernel, flags, executor):
    tasks = tasks_of(KERNELS / f"{kernel}.mlir", flags=flags)
    task = next(t for t in tasks if spaces_for(t.problem)[0].strategy == "contraction")
    small_cache = replace(task.problem.target, l2_bytes=256 << 10)
    task = replace(task, problem=replace(task.problem, target=small_cache))
    config = settled(task, "contraction", outer="vectors", vectors=2, next_panel=True)
    assert "locality<2>" in spec_of(task, config)
    assert executor.try_config(task, config, Limits(60)).result().status is Status.OK


def test_rescaling_is_exact_on_both_sides_of_the_double_rounding(executor, tmp_path):
    path = tmp_path / "rescale.mlir"
    path.write_text("""!wide = tensor<9x32xi32>
    func.func @main(%x: !wide, %multiplier: !wide, %shift: tensor<9x32xi8>) -> !wide {
      %empty = tensor.empty() : !wide
      %y = linalg.map ins(%x, %multiplier, %shift : !wide, !wide, tensor<9x32xi8>)
          outs(%empty : !wide) (%a: i32, %b: i32, %c: i8, %out: i32) {
        %r = tosa.apply_scale %a, %b, %c rounding_mode<DOUBLE_ROUND> : (i32, i32, i8) -> i32
        linalg.yield %r : i32
      }
      return %y : !wide
    }""")
    (task,) = tasks_of(path, ["9x32xi32", "9x32xi32", "9x32xi8=33"])
    assert spaces_for(task.problem)[0].nest != lower(task.problem.dispatch)
    random = np.random.default_rng(0)
    x, multiplier = random.integers(-(2**31), 2**31, (2, 9, 32))
    shift = random.integers(24, 40, (9, 32))
    nudge = np.where(shift > 31, np.where(x >= 0, 2**30, -(2**30)), 0)
    expected = ((x * multiplier + (1 << shift - 1) + nudge) >> shift).astype(np.int32)
    given = {"i32": iter([x, multiplier]), "i8": iter([shift])}
    inputs = [
        next(given[each.element]).astype(f"int{each.element[1:]}").reshape(each.shape)
        for each in task.problem.dispatch.bindings[:3]
    ]
    result = run(executor, task, settled(task, "loops"), *inputs)
    np.testing.assert_array_equal(result.reshape(9, 32), expected)
