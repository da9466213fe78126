import platform
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from executors.toolchain import compiler_path
from tests.support.tasks import KERNELS
from tuner.errors import InputError
from tuner.targets import resolve_target, target_flags

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")


def test_the_flags_of_a_target_resolve_to_the_same_target():
    target = resolve_target("host", 1)
    flags = target_flags(target)
    assert not any(flag.endswith("=host") for flag in flags)
    assert resolve_target("host", 1, flags) == target
    assert target.vector_bytes >= 16


def test_threads_default_to_the_cores():
    assert resolve_target("host").threads >= 1


@on_x86
def test_the_target_follows_the_users_cpu_flag():
    own = ["--iree-llvmcpu-target-cpu=x86-64-v2", "--iree-opt-data-tiling"]
    target = resolve_target("host", 1, own)
    assert (target.cpu, target.vector_bytes, target.has("avx2")) == ("x86-64-v2", 16, False)
    flags = target_flags(target, own)
    assert [flags.count(flag) for flag in own] == [1, 1]


@on_x86
def test_a_feature_that_a_virtual_machine_hides_stays_off():
    target = resolve_target("host", 1, ["--iree-llvmcpu-target-cpu=x86-64-v2"])
    hidden = replace(target, features=tuple(f for f in target.features if f != "popcnt"))
    assert resolve_target("host", 1, target_flags(hidden)) == hidden


@pytest.mark.parametrize(
    ("name", "threads", "flags", "message"),
    [
        ("hots", 1, [], "did you mean 'host'"),
        ("host", 0, [], "at least 1"),
        ("host", 1, ["--iree-llvmcpu-target-cpu=abacus"], "abacus"),
        (
            "host",
            1,
            ["--iree-llvmcpu-target-triple=riscv64", "--iree-llvmcpu-target-cpu=generic-rv64"],
            "cannot run",
        ),
    ],
)
def test_bad_targets_are_refused(name, threads, flags, message):
    with pytest.raises(InputError, match=message):
        resolve_target(name, threads, flags)


def test_resolving_does_not_load_the_compiler():
    script = (
        "import sys; from tuner.targets import resolve_target; resolve_target('host');"
        "assert not {'iree.compiler.ir', 'iree.runtime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def compiled(kernel, *flags):
    command = [compiler_path(), KERNELS / f"{kernel}.mlir", *flags, "--mlir-disable-threading"]
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize("kernel", ["matmul_f32_127x251x509", "bert_row_sum_f32"])
def test_a_level_that_is_added_to_the_flags_changes_no_byte(kernel):
    flags = target_flags(resolve_target("host", 1))
    plain = compiled(kernel, *flags)
    assert compiled(kernel, "--iree-opt-level=O2", *flags) == plain
    assert compiled(kernel, *flags, "--iree-opt-level=O3") == plain


@pytest.mark.parametrize(
    "own",
    [
        ["--iree-opt-level=O3"],
        ["-iree-opt-level", "O2", "--iree-dispatch-creation-opt-level=O0"],
        ["--iree-global-optimization-opt-level=O3", "--iree-dispatch-creation-opt-level=O3"],
    ],
)
def test_the_levels_of_a_user_or_a_variant_hold(own):
    target, stop = resolve_target("host", 1), "--compile-to=executable-sources"
    pinned = target_flags(target)
    bare = [flag for flag in pinned if "opt-level" not in flag]
    wanted = compiled("layernorm_768", *bare, *own, stop)
    assert (
        compiled("layernorm_768", *target_flags(target, own), "--iree-opt-level=O1", stop) == wanted
    )
    if own[0].startswith("--iree-global"):
        assert compiled("layernorm_768", *pinned, *own, stop) == wanted


def test_every_stage_of_the_compiler_has_its_level_pinned():
    listed = subprocess.run([compiler_path(), "--help-hidden"], capture_output=True, text=True)
    stages = set(re.findall(r"(--[\w-]+)=<optimization level>", listed.stdout))
    pinned = {flag.partition("=")[0] for flag in target_flags(resolve_target("host", 1))}
    assert stages - pinned == {"--iree-opt-level"}


@pytest.mark.parametrize(
    ("name", "off", "gone", "kept", "instruction"),
    [
        ("x86-64-v4", "avx512f", "avx512bw", "avx2", b"zmm"),
        ("x86-64-v3", "avx", "fma", "sse4.2", b"ymm"),
        ("x86-64-v3", "ssse3", "avx2", "sse3", b"ymm"),
        ("graviton3", "dotprod", "dotprod", "i8mm", b"sdot"),
        ("aarch64-dotprod", "dotprod", "dotprod", "neon", b"sdot"),
    ],
)
def test_a_feature_that_is_turned_off_stays_off(name, off, gone, kept, instruction, tmp_path):
    own = [f"--iree-llvmcpu-target-cpu-features=-{off}"]
    target = resolve_target(name, 1, own)
    assert not target.has(off) and not target.has(gone) and target.has(kept)
    assert target.identity != resolve_target(name, 1).identity
    flags = target_flags(target, own)
    assert resolve_target(name, 1, flags) == target
    compiled("matmul_u8_small", *flags, f"--iree-hal-dump-executable-intermediates-to={tmp_path}")
    (assembly,) = tmp_path.glob("*.s")
    assert instruction not in assembly.read_bytes()


def test_a_targets_file_turns_a_feature_off_too(tmp_path):
    (file := tmp_path / "targets.toml").write_text(
        'version = 1\n[targets.cool]\ntriple = "x86_64"\ncpu = "x86-64-v4"\n'
        'features = "-avx512f"\nmeasure = "native"'
    )
    target = resolve_target("cool", 1, file=file)
    assert target.vector_bytes == 32 and "+avx512" not in "".join(target_flags(target))
