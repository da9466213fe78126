"""Lowers a dispatch with one of IREE's own pipelines, or with VMVX's, at chosen tile sizes."""

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from dispatch_ir.problem import Problem
from search_spaces.pipeline.plan import Levels, Plan, format_levels, plan_of
from search_spaces.space import Knobs
from search_spaces.vmvx import distribution_tiles
from strategies.script.script import Script
from strategies.script.transforms import annotate

# IREE runs these between a spec and its pipelines. They rebuild ops and drop their configs.
_PREPARATION = (
    "iree-codegen-cpu-propagate-data-layout",
    "iree-codegen-rematerialize-parallel-ops",
    "iree-codegen-insert-batch-dim-for-batchless-conv",
)


def lower_with_pipeline(script: Script, problem: Problem, knobs: Knobs) -> None:
    """Annotates the root with ``compilation_info``, and the ops fused with it with tile sizes."""
    script.run_passes(*_PREPARATION)
    plan = plan_of(script.dispatch, knobs)
    for tensor, levels in plan.fused.items():
        annotate(script.producer_of(tensor), "lowering_config", lowering_config(levels))
    info = iree_codegen.CompilationInfoAttr.get(lowering_config(plan.root), _translation(plan))
    annotate(script.root, "compilation_info", info)


def lowering_config(levels: Levels) -> ir.Attribute:
    """Gives the attribute that holds tile sizes."""
    return ir.Attribute.parse(format_levels(levels))


def _translation(plan: Plan) -> ir.Attribute:
    pipeline = ir.Attribute.parse(f"#iree_cpu.pipeline<{plan.pipeline}>")
    options = ir.DictAttr.get(dict.fromkeys(plan.options, ir.UnitAttr.get()))
    return iree_codegen.TranslationInfoAttr.get(
        pipeline, configuration=options if plan.options else None
    )


def distribute(script: Script, problem: Problem, knobs: Knobs) -> None:
    """Annotates the root with ``compilation_info``."""
    tiles = lowering_config({"distribution": tuple(distribution_tiles(script.dispatch, knobs))})
    pipeline = ir.Attribute.parse("#iree_codegen.vmvx_pipeline")
    translation = iree_codegen.TranslationInfoAttr.get(pipeline)
    annotate(
        script.root, "compilation_info", iree_codegen.CompilationInfoAttr.get(tiles, translation)
    )
