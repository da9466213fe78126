"""Halide's own example applications, as generator files. None of them is part of this project.

The tuner reads Python. An application in C++ is run once with its schedule and once without, and
a Python generator loads the pipelines that it wrote. Those leave out the inputs' constraints and
estimates, which therefore travel in a second pipeline, as Funcs that are named after their setters.
"""

import subprocess
from pathlib import Path

import halide as hl

from executors.emulation.tools import cached
from tuner.errors import InputError

RELEASE = "v21.0.0"
IN_PYTHON = ("blur", "bilateral_grid", "interpolate", "local_laplacian")

_MAIN = """
#include GENERATOR
int main(int, char **argv) {
  using namespace Halide;
  std::string stem = argv[2], mode = argv[3];
  GeneratorContext context{get_host_target(), AutoschedulerParams(mode)};
  auto generator = Halide::Internal::GeneratorRegistry::create(argv[1], context);
  std::map<std::string, Parameter> inputs;
  serialize_pipeline(generator->build_pipeline(), stem + mode + ".hlpipe", inputs);
  std::vector<Func> facts;
  for (auto &[name, input] : inputs) {
    auto note = [&, name = name](std::string setter, Expr value) {
      if (value.defined()) facts.emplace_back(name + "__set_" + setter)() = value;
    };
    note(input.is_buffer() ? "host_alignment" : "estimate",
         input.is_buffer() ? Expr(input.host_alignment()) : input.estimate());
    for (int dim = 0; dim < input.dimensions(); ++dim) {
      std::string at = "__" + std::to_string(dim);
      note("min_constraint" + at, input.min_constraint(dim));
      note("extent_constraint" + at, input.extent_constraint(dim));
      note("stride_constraint" + at, input.stride_constraint(dim));
      note("min_constraint_estimate" + at, input.min_constraint_estimate(dim));
      note("extent_constraint_estimate" + at, input.extent_constraint_estimate(dim));
    }
  }
  serialize_pipeline(Pipeline(facts), stem + mode + ".facts");
}
"""

_LOADER = """
import halide as hl

for _ in range(1000):  # Halide numbers new variables from 0, whichever it has loaded.
    hl.Var(), hl.RVar()

def generate(self):
    stem = {stem!r} + "algorithm" * self.using_autoscheduler()
    own = {{name: getattr(self, name).parameter() for name in inputs}}
    (vars(self)["result"],) = hl.deserialize_pipeline(stem + ".hlpipe", own).outputs()
    for fact in hl.deserialize_pipeline(stem + ".facts", own).outputs():
        (name, setter, *dim), value = fact.name().split("__"), fact.value()
        if name in own:
            value = int(repr(value).split()[-1][:-1]) if "alignment" in setter else value
            getattr(own[name], setter)(*map(int, dim), value)

pipeline = hl.deserialize_pipeline({stem!r} + "algorithm.hlpipe")
(output,), inputs = pipeline.outputs(), hl.serialize_pipeline(pipeline, get_params=True)[1]
inputs.pop(output.name(), None)
members = {{
    name: hl.InputBuffer(p.type(), p.dimensions()) if p.is_buffer() else hl.InputScalar(p.type())
    for name, p in inputs.items()
}}
members |= {{"result": hl.OutputBuffer(output.type(), output.dimensions()), "generate": generate}}
hl.generator(name={name!r})(type("App", (), members))
"""


def generator_file(name: str, repository: Path, folder: Path) -> Path:
    """Writes one into a folder, from a clone of Halide's repository."""
    path = folder / f"{name}.py"
    if name in IN_PYTHON:
        path.write_bytes(_source(repository, f"python_bindings/apps/{name}_generator.py"))
        return path
    source, home = _source(repository, f"apps/{name}/{name}_generator.cpp"), Path(hl.install_dir())
    libraries = next(home.glob("lib*/libHalide.*")).parent

    def make(output: Path) -> None:
        (app := output.with_name("app.cpp")).write_bytes(source)
        command = ["c++", "-std=c++17", f'-DGENERATOR="{app}"', f"-I{home}/include", "-xc++", "-"]
        command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lHalide", f"-o{output}"]
        subprocess.run(command, input=_MAIN, text=True, check=True)

    program, stem = cached("halide-app", source + f"{_MAIN}{home}".encode(), make), folder / name
    for mode in "", "algorithm":
        subprocess.run([program, name, stem, mode], check=True)
    path.write_text(_LOADER.format(stem=str(stem), name=name))
    return path


def _source(repository: Path, path: str) -> bytes:
    shown = subprocess.run(
        ["git", "-C", repository, "show", f"{RELEASE}:{path}"], capture_output=True
    )
    if shown.returncode:
        raise InputError(f"{repository} lacks {path}: give --halide a clone with the tag {RELEASE}")
    return shown.stdout
