"""Tile sizes and options for IREE's own CPU pipelines."""

from search_spaces.pipeline.space import PipelineSpace, cheap_configs, pipeline_space

__all__ = ["PipelineSpace", "cheap_configs", "pipeline_space"]
