"""Sets the tiles of a dispatch's workgroups under VMVX."""

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from search_spaces.distribution import distribution_tiles
from search_spaces.space import Knobs, Problem
from strategies.pipeline import lowering_config
from strategies.script import Script
from strategies.transforms import annotate


def distribute(script: Script, problem: Problem, knobs: Knobs) -> None:
    """Annotates the root with ``compilation_info``."""
    tiles = lowering_config({"distribution": tuple(distribution_tiles(script.dispatch, knobs))})
    pipeline = ir.Attribute.parse("#iree_codegen.vmvx_pipeline")
    translation = iree_codegen.TranslationInfoAttr.get(pipeline)
    annotate(
        script.root, "compilation_info", iree_codegen.CompilationInfoAttr.get(tiles, translation)
    )
