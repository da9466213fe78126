"""A function as a graph of tensors, each of which knows the layers that it came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from propcache.api import cached_property

from dispatch_ir.mlir.locations import ORIGIN, origins, shown
from rewrites.ir.nodes import Compute, Node, Weights


def upstream(roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Lists some nodes and those that they are made from, producers first."""
    order: dict[Node, None] = {}
    pending: list[tuple[Node, Iterator[Node]]] = []
    for root in roots:
        pending.append((root, iter(root.operands if enter(root) else ())))
        while pending:
            operand = next((each for each in pending[-1][1] if each not in order), None)
            if operand is None:
                order[pending.pop()[0]] = None
            else:
                pending.append((operand, iter(operand.operands if enter(operand) else ())))
    return list(order)


@dataclass(frozen=True)
class Graph:
    """All that leads to ``results``, which are the values that the rest of the function uses.

    Attributes:
        layers: The names of those of the model whose work a node does.
    """

    results: tuple[Node, ...]
    layers: Mapping[Node, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def parts(self) -> list[Node]:
        """Its nodes, producers first."""
        return upstream(self.results)

    @cached_property
    def computes(self) -> list[Compute]:
        return [node for node in self.parts if isinstance(node, Compute)]

    @cached_property
    def users(self) -> Mapping[Node, list[Node | None]]:
        """The users of each of its nodes. ``None`` stands for the rest of the function."""
        users: dict[Node, list[Node | None]] = {node: [] for node in self.parts}
        for node in self.parts:
            for operand in node.operands:
                users[operand].append(node)
        for node in self.results:
            users[node].append(None)
        return users

    def label(self, part: Node) -> str:
        return ", ".join(shown(self.layers.get(part, ()))) or part.type

    def with_origins(self, serials: Iterator[int]) -> Graph:
        """Numbers its sums, so that the dispatches of two versions can be compared."""
        sums = (node for node in self.parts if node.is_sum)
        tagged = {node: (*self.layers.get(node, ()), f"{ORIGIN}{next(serials)}") for node in sums}
        return Graph(self.results, {**self.layers, **tagged})

    def layers_of(self, nodes: Sequence[Node]) -> tuple[str, ...]:
        """Names nodes that become one. What only prepares another sum does not give its origin."""
        owners = [node for node in nodes if node.is_sum] or nodes
        own = origins(name for node in owners for name in self.layers.get(node, ()))
        return (*shown(name for node in nodes for name in self.layers.get(node, ())), *sorted(own))

    def substituted(self, changes: Mapping[Node, Node]) -> Graph:
        """Puts nodes in the place of others."""
        final: dict[Node, Node] = {}

        def finish(root: Node) -> None:
            for node in upstream([root], lambda each: each not in final and each not in changes):
                if node in changes and node not in final:
                    finish(changes[node])
                    final[node] = final[changes[node]]
                elif node not in final:
                    is_same = all(final[operand] is operand for operand in node.operands)
                    final[node] = node if is_same else node.rebuilt(final.__getitem__)

        for node in self.parts:
            finish(node)
        results = tuple(final[node] for node in self.results)
        return Graph(results, self._layers_after(changes, final, set(upstream(results))))

    def _layers_after(
        self, changes: Mapping[Node, Node], final: Mapping[Node, Node], kept: set[Node]
    ) -> dict[Node, tuple[str, ...]]:
        """All that a replacement adds has the layers of the old node, and of those it took in."""

        def is_taken_in(node: Node) -> bool:
            return node not in changes and final[node] not in kept

        layers: dict[Node, dict[str, None]] = defaultdict(dict)
        for old in self.parts:
            sources = heirs = [old]
            if old in changes:
                inside = upstream(old.operands, is_taken_in)
                sources = [*filter(is_taken_in, inside), old]
                added = upstream([changes[old]], lambda node: node not in self.users)
                heirs = [old, *(node for node in added if node not in self.users)]
            names = dict.fromkeys(self.layers_of(sources))
            for heir in heirs:
                if final[heir] in kept and not isinstance(final[heir], Weights):
                    layers[final[heir]] |= names
        return {node: tuple(names) for node, names in layers.items() if names}
