"""The driver: what it takes, what it takes back, and what it says."""

from dispatch_ir.loop_nest.expression import arith
from dispatch_ir.rules import Decline, Report, Rule, require, rewrite
from rewrites.ir.checking import difference
from rewrites.ir.graph import Graph
from rewrites.ir.nodes import Source, axes, compute
from rewrites.options import Options
from rewrites.rules import fusion
from tests.support.lowering import AVX2

X = Source((8, 8), "i32", None)
ROW, COLUMN = axes(X.shape)


def _sum_with(other):
    return compute(X.shape, arith("addi", X.at([ROW, COLUMN]), other))


OLD = _sum_with(X.at([COLUMN, ROW]))


def _run(rule, graph, strict_fp=False):
    report = Report()
    return rewrite(graph, [rule], Options(AVX2, strict_fp), report, difference), report


def test_a_replacement_that_differs_is_taken_back_and_reported():
    same, wrong = _sum_with(X.at([COLUMN, ROW])), _sum_with(X.at([ROW, COLUMN]))
    graph, report = _run(Rule("right", lambda _: [(OLD, same)]), Graph((OLD,)))
    assert graph.results == (same,) and report == Report({"right": 1})
    graph, report = _run(Rule("wrong", lambda _: [(OLD, wrong)]), Graph((OLD,)))
    assert graph.results == (OLD,) and list(report.failures) == ["wrong"] and not report.applied


def test_a_rule_that_declines_says_where_and_why():
    graph = Graph((OLD,), {OLD: ("block.3/Add",)})
    shy = Rule("shy", lambda _: [(OLD, X)], condition=lambda *_: require(False, "it is square"))
    assert _run(shy, graph)[1].declined == [Decline("shy", "block.3/Add", "it is square")]
    [decline] = _run(Rule("loose", shy.pattern, rounds=True), graph, strict_fp=True)[1].declined
    assert "--strict-fp" in decline.reason


def test_a_node_has_the_layers_that_it_took_in():
    last = _sum_with(OLD.at([ROW, COLUMN]))
    graph, _ = _run(fusion.RULE, Graph((last,), {OLD: ("first",), last: ("second",)}))
    assert graph.layers == {graph.results[0]: ("first", "second")}
