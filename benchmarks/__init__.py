"""Measurements of the tuner. Run one from a checkout with ``python -m benchmarks.NAME``.

``kernels`` compares it with stock IREE, ``blas`` with OpenBLAS, and ``tvm_race`` with MetaSchedule.
``kills``, ``noise`` and ``scaling`` try it under faults, under load and on large programs.
"""
