"""Files of version 1, which every later release must read, however they were saved."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.errors import InputError
from tuner.options.job_file import read_job_file
from tuner.targets.catalog import Definition
from tuner.targets.file import read_targets

FIXTURES = Path(__file__).parent / "fixtures"
READERS = {"targets_v1.toml": read_targets, "job_v1.toml": read_job_file}
ODD_VALUES = (
    *("0", "-1", "true", "nan", "1e999", "9" * 5000, "1979-05-27", "[]", "[[1]]", "{}", "{a = 1}"),
    *('""', '"é"', '"~nobody-here/x"', '"\\u0000"', '["@~nobody-here"]', '["@\\u0000"]', '"', "["),
)


@pytest.fixture(params=[("utf-8", "\n"), ("utf-8-sig", "\r\n")], ids=["plain", "windows"])
def saved(request, tmp_path):
    (folder := tmp_path / "mes modèles").mkdir()
    encoding, newline = request.param
    for name in READERS:
        text = "# Réglages\n" + (FIXTURES / name).read_text()
        (folder / name).write_text(text, encoding=encoding, newline=newline)
    return folder


def test_a_targets_file_of_version_1(saved):
    vector = "+m,+a,+f,+d,+c,+v,+zvl512b"
    caches = {"l1_bytes": 65536, "l2_bytes": 524288}
    assert read_targets(saved / "targets_v1.toml") == {
        "board": Definition(
            "cortex-a76", "aarch64", measure="ssh://pi@board.invalid:2222", threads=4, **caches
        ),
        "rv64v-512": Definition("generic-rv64", "riscv64", vector, "instructions"),
        "old-pc": Definition("x86-64-v2", "x86_64"),
    }


def test_a_job_file_of_version_1(saved):
    plan = read_job_file(saved / "job_v1.toml")
    assert (plan.db, plan.ray) == (f"{saved}/stores/nightly.db", "local")
    assert plan.out == f"{saved}/exports"
    assert [job.title for job in plan.jobs] == ["encoder", "encoder-strict"]
    assert {job.program for job in plan.jobs} == {f"{saved}/models/encoder.mlir"}
    first = {
        "inputs": [f"@{saved}/tokens.npy", "1x128xf32=1"],
        "function": None,
        "targets": ["host", "rv64v-512"],
        "targets_file": f"{saved}/targets_v1.toml",
        "threads": 2,
        "budget": 1200,
        "trials": None,
        "compile_timeout": 15,
        "compile_budget": None,
        "compile_flags": ["--iree-opt-data-tiling"],
        "only": [],
        "strict_fp": False,
        "seed": 7,
    }
    second = first | {"inputs": [], "function": "forward", "targets": ["host"], "budget": 90}
    second |= {"trials": 100, "compile_budget": 40, "only": ["matmul"], "strict_fp": True}
    for job, expected in zip(plan.jobs, (first, second), strict=True):
        assert {key: plan.settings_of(job)[key] for key in expected} == expected


@pytest.mark.parametrize("read", READERS.values())
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "version"),
        ("version = 1".encode("utf-16"), "not UTF-8"),
        (b"version = " + b"[" * 10_000, "nests"),
        (b"#" * (5 << 20), "limit of 4 MiB"),
    ],
    ids=["empty", "UTF-16", "deep", "large"],
)
def test_a_file_that_is_no_toml_of_ours_is_refused(read, contents, message, tmp_path):
    (tmp_path / "file.toml").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "file.toml")


@pytest.mark.parametrize("name", READERS)
@settings(derandomize=True, deadline=None, max_examples=400)
@given(data=st.data())
def test_any_change_to_a_file_is_read_or_refused(tmp_path_factory, name, data):
    text = (FIXTURES / name).read_text()
    parts = [found.span() for found in re.finditer(r"(?<== ).+|[\w-]+", text)]
    start, end = data.draw(st.sampled_from(parts))
    new = data.draw(st.sampled_from(ODD_VALUES) | st.text(st.characters(codec="utf-8"), max_size=4))
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(text[:start] + new + text[end:], encoding="utf-8")
    with contextlib.suppress(InputError):
        READERS[name](path)
