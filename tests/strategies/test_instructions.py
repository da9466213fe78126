"""Each dot instruction is reached, and is right where the emulator can run it."""

import platform
import subprocess

import pytest

import tuner
from executors.base import Limits
from executors.local import LocalExecutor
from executors.outcome import Status
from executors.toolchain import compiler_path
from search_spaces.registry import spaces_for
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tests.support.decoders import grouped
from tests.support.drawn_programs import filled, generic, program, tensor
from tests.support.emulated import matmul, needs_emulator
from tests.support.networks import Network
from tests.support.tasks import tasks_of

FACTORS = {"s": ("i8", "extsi"), "u": ("i8", "extui"), "h": ("i16", "extsi"), "b": ("bf16", "extf")}


def product(kinds, m=13, n=23, k=43):
    (left, widen_left), (right, widen_right) = (FACTORS[kind] for kind in kinds)
    total = "f32" if left == "bf16" else "i32"
    operands, result = [((m, k), left), ((k, n), right)], tensor((m, n), total)
    body = f"""{filled("zeros", result, total)}
    %result = {generic("mnk", "k", ["m, k", "k, n", "m, n"])}
      ins(%a0, %a1 : {tensor(*operands[0])}, {tensor(*operands[1])}) outs(%zeros : {result}) {{
      ^bb0(%x: {left}, %y: {right}, %sum: {total}):
        %a = arith.{widen_left} %x : {left} to {total}
        %b = arith.{widen_right} %y : {right} to {total}
        %product = arith.mul{total[0]} %a, %b : {total}
        %next = arith.add{total[0]} %sum, %product : {total}
        linalg.yield %next : {total}
    }} -> {result}"""
    return program(operands, result, body).text


def task_and_config(folder, text, target, strategy="contraction", **wish):
    (folder / "product.mlir").write_text(text)
    [task] = tasks_of(folder / "product.mlir", target_name=target)
    space = next(each for each in spaces_for(task.problem) if each.strategy == strategy)
    return task, space.settle({**space.seeds()[0].knobs, **wish})


def assembly(folder, task, config):
    (folder / "spec.mlir").write_text(build_spec([Assignment(task.site, task.problem, config)]))
    options = ["--iree-codegen-tuning-spec-path=spec.mlir", "-o=out.vmfb"]
    command = [compiler_path(), "product.mlir", *task.flags, *options]
    subprocess.run(
        [*command, "--iree-hal-dump-executable-intermediates-to=."], cwd=folder, check=True
    )
    return next(folder.glob("*.s")).read_text()


def outcome_of(task, config):
    with LocalExecutor(target=task.problem.target) as executor:
        return executor.try_config(task, config, Limits(60)).result()


@pytest.mark.slow
@needs_emulator
@pytest.mark.parametrize(
    ("target", "kinds", "name"),
    [
        ("graviton2", "uu", "udot"),
        ("graviton3", "us", "usdot"),
        ("graviton3", "ss", "smmla"),
        ("graviton3", "us", "smmla"),
        ("graviton3", "uu", "ummla"),
        ("graviton3", "us", "usmmla"),
        ("graviton3", "bb", "bfdot"),
        ("graviton3", "bb", "bfmmla"),
        ("rv64v", "hh", "vwmacc"),
    ],
)
def test_an_instruction_gives_the_right_sums_at_ragged_sizes(target, kinds, name, tmp_path):
    task, config = task_and_config(tmp_path, product(kinds), target, dot=name, vector_tail="peel")
    assert name in assembly(tmp_path, task, config)
    outcome = outcome_of(task, config)
    assert outcome.status is Status.OK, outcome.reason


@needs_emulator
def test_f16_is_summed_natively_only_where_the_cpu_can(tmp_path):
    task, config = task_and_config(
        tmp_path, matmul("f16", "f16"), "raspberry-pi5", "half_contraction"
    )
    assert ".8h" in assembly(tmp_path, task, config)
    assert outcome_of(task, config).status is Status.OK
    [older] = tasks_of(tmp_path / "product.mlir", target_name="raspberry-pi4")
    assert "half_contraction" not in [space.strategy for space in spaces_for(older.problem)]


@pytest.mark.parametrize(
    ("cpu", "kinds", "name"),
    [
        ("znver4", "bb", "vdpbf16ps"),
        ("alderlake", "ss", "vpdpbusd"),
        ("alderlake", "uu", "vpdpwssd"),
    ],
)
def test_the_first_guess_reaches_an_x86_instruction(cpu, kinds, name, tmp_path, monkeypatch):
    (tmp_path / "targets.toml").write_text(
        f'version = 1\n[targets.graviton3]\ntriple = "x86_64"\ncpu = "{cpu}"\nmeasure = "native"\n'
    )  # A released file may define a name that has been given a meaning since.
    monkeypatch.setenv("TUNER_TARGETS", str(tmp_path / "targets.toml"))
    assert name in assembly(tmp_path, *task_and_config(tmp_path, product(kinds), "graviton3"))


@pytest.mark.slow
@needs_emulator
@pytest.mark.parametrize(("target", "name"), [("graviton2", "sdot"), ("x86-64-v3", "pmaddubsw")])
def test_rounded_inputs_meet_nibbles_in_a_dot_instruction(target, name, tmp_path, tuned_builds_win):
    if target.startswith("x86") and platform.machine() != "x86_64":
        pytest.skip("it needs an x86 CPU")
    net, out = Network(), tmp_path / "out"
    net.save(tmp_path / "net.onnx", grouped(net, net.input(1, 96), 96, 96, accuracy_level=4))
    options = {"targets": [target], "threads": 1, "db": tmp_path / "t.db", "out": out}
    result = tuner.export(tmp_path / "net.onnx", **options).targets[target]
    assert not result.trials["wrong_result"]
    command = f"{result.command} --iree-hal-dump-executable-intermediates-to=.".split()
    subprocess.run([compiler_path(), *command[1:]], cwd=tmp_path, check=True)
    assert any(name in file.read_text() for file in tmp_path.glob("*.s"))
