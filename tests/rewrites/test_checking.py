from dispatch_ir.loop_nest.expression import arith
from rewrites import pipeline
from rewrites.graph import Graph, Source, axes, compute
from rewrites.options import Options
from tests.support.lowering import AVX2


def test_a_replacement_that_differs_is_taken_back_and_reported(monkeypatch):
    x = Source((8, 8), "i32", None)
    row, column = axes(x.shape)

    def sum_with(other):
        return compute(x.shape, arith("addi", x.at([row, column]), x.at(other)))

    old, same, wrong = sum_with([column, row]), sum_with([column, row]), sum_with([row, column])
    rules = {"right": lambda *_: [(old, same)], "wrong": lambda *_: [(old, wrong)]}
    monkeypatch.setattr(pipeline, "PIPELINE", tuple(rules.items()))
    for name, kept in (("right", same), ("wrong", old)):
        report = pipeline.Report()
        graph = pipeline.rewrite(Graph((old,)), [name], Options(AVX2), report)
        assert graph.nodes[-1].body == kept.body
        assert list(report.applied if kept is same else report.failures) == [name]
