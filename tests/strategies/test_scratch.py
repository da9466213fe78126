"""A kernel's packed tiles need nothing of the runtime's workers, unless the target states it."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from executors.base import Limits
from executors.local import LocalExecutor
from executors.outcome import Status
from search_spaces.kernel import STACK_BYTES
from search_spaces.registry import spaces_for
from strategies.emit.buffers import Pool
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec, open_spec
from tests.support.emulated import matmul, needs_emulator
from tests.support.lowering import assignments, build, run
from tests.support.tasks import tasks_of
from tuner.targets import resolve_target

M, N, K = 24, 192, 400
PRODUCT = matmul("f32", "f32", M, N, K)
PACKED = {"pack_vectors": "cast", "outer": "rows", "inner_block": 48}
NO_MEMORY = "--task_worker_local_memory=1"


def packed(assignment, **changes):
    problem = replace(assignment.problem, target=replace(assignment.problem.target, **changes))
    space = spaces_for(problem)[0]
    config = space.settle(PACKED)
    assert space.plan(config.knobs).scratch_bytes > STACK_BYTES
    return replace(assignment, problem=problem, config=config)


def operands(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(-2, 3, shape).astype("f") for shape in shapes]


TWO_PRODUCTS = f"""
!a = tensor<{M}x{K}xf32>
!b = tensor<{K}x{N}xf32>
!c = tensor<{M}x{N}xf32>
!d = tensor<{N}x{K}xf32>
func.func @main(%a: !a, %b: !b, %c: !c, %d: !d) -> !a {{
  %y = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
  %z = linalg.matmul ins(%y, %d : !c, !d) outs(%a : !a) -> !a
  return %z : !a
}}"""


@pytest.mark.parametrize("is_indexed", [False, True])
def test_many_workers_without_local_memory_share_the_pool(is_indexed):
    chosen = [packed(each, threads=4) for each in assignments(TWO_PRODUCTS)]
    spec = (build_spec if is_indexed else open_spec)(chosen)
    a, b, c, d = operands((M, K), (K, N), (M, N), (N, K))
    flags = [NO_MEMORY, "--task_topology_group_count=8"]
    module = build(TWO_PRODUCTS, spec=spec)
    [found] = run(module, a, b, c, d, driver="local-task", flags=flags)
    np.testing.assert_array_equal(found, (a @ b + c) @ d + a)
    with zipfile.ZipFile(io.BytesIO(module)) as archive:
        [library] = [archive.read(name) for name in archive.namelist() if name.endswith(".so")]
    mapped = sum(each["p_memsz"] for each in ELFFile(io.BytesIO(library)).iter_segments("PT_LOAD"))
    assert mapped // Pool.of(chosen[0].problem.target).size == 1


def test_stated_worker_memory_is_used_and_races_give_no_more():
    stated = packed(assignments(PRODUCT)[0], worker_memory_bytes=100_000)
    module, inputs = build(PRODUCT, spec=build_spec([stated])), operands((M, K), (K, N), (M, N))
    flags = stated.problem.target.runtime_flags
    [found] = run(module, *inputs, driver="local-task", flags=flags)
    np.testing.assert_array_equal(found, inputs[0] @ inputs[1] + inputs[2])
    with LocalExecutor(2, target=resolve_target("host", 2)) as executor:
        [timing] = executor.race([module], "main", inputs, 0.1)
    assert timing.cost is None
    assert "local memory" in timing.reason


def test_a_targets_file_states_worker_memory(tmp_path):
    text = 'version = 1\n[targets.big]\ntriple = "aarch64"\ncpu = "generic"\nmeasure = "native"\n'
    (file := tmp_path / "targets.toml").write_text(text)
    plain = resolve_target("big", file=file)
    file.write_text(f"{text}worker_memory_bytes = 262144")
    stated = resolve_target("big", file=file)
    assert plain.runtime_flags == ()
    assert stated.runtime_flags == ("--task_worker_local_memory=262144",)
    assert stated.identity != plain.identity


@pytest.mark.parametrize("changes", [{"worker_memory_bytes": 1000}, {"triple": "armv7-none-eabi"}])
def test_without_a_pool_or_worker_memory_tiles_shrink_to_fit_the_stack(changes):
    [chosen] = assignments(PRODUCT)
    problem = replace(chosen.problem, target=replace(chosen.problem.target, **changes))
    spec = build_spec([Assignment(chosen.site, problem, spaces_for(problem)[0].settle(PACKED))])
    assert "memref.alloca" in spec
    assert "tuner_scratch" not in spec
    assert "workgroup_local" not in spec


@needs_emulator
@pytest.mark.parametrize("name", ["rv64v", "aarch64"])
def test_the_pool_works_on_an_emulated_target(name, tmp_path):
    (tmp_path / "product.mlir").write_text(matmul("f32", "f32", 4, N, K))
    task = tasks_of(tmp_path / "product.mlir", target_name=name)[-1]
    config = packed(Assignment(task.site, task.problem, None)).config
    with LocalExecutor(target=task.problem.target) as executor:
        outcome = executor.try_config(task, config, Limits(60)).result()
    assert outcome.status is Status.OK, outcome.reason
