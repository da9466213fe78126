"""Finds the calls in Halide's printed expressions, since its bindings cannot walk one.

A misreading can only make the search space poorer: a schedule never changes what is computed.
"""

import re
from collections.abc import Iterator, Mapping

from halide_kernels.pipeline import Coordinate, FuncCall

_NAME = r"[A-Za-z_][\w$.]*"
_CAST = re.compile(r"\((?:u?int|b?float)\d+\)")
_LET = re.compile(rf"let ({_NAME}) = ")
_MOST_CHARACTERS = 2000
"""Of an index with its lets written out. Nested lets can double it at each level."""
_COSTLY = re.compile(r"_f(?:16|32|64)\(")
_COSTLY_OPERATIONS = 10


class Expression:
    """The text of a definition.

    Args:
        functions: The position of each Func, by Halide's name.
        variables: Our name for each variable in scope, by Halide's.
    """

    def __init__(
        self, text: str, functions: Mapping[str, int], variables: Mapping[str, str]
    ) -> None:
        self._text, self._functions, self._variables = _CAST.sub("", text), functions, variables
        self._lets: dict[str, str] = {}
        for found in _LET.finditer(self._text):
            value = next(_parts(self._text, found.end(), " in "))
            self._lets[found[1]] = self._expanded(value)

    def accesses(self) -> list[FuncCall]:
        """Lists the distinct calls."""
        calls = dict.fromkeys(
            (found[1], tuple(map(self._expanded, _parts(self._text, found.end(), ", "))))
            for found in re.finditer(rf"({_NAME})\(", self._text)
            if found[1] in self._functions
        )
        return [
            FuncCall(self._functions[callee], tuple(map(self._index, filter(None, indices))))
            for callee, indices in calls
        ]

    def operations(self) -> int:
        """Roughly counts the arithmetic, without that of plain coordinates."""
        text = re.sub(r"[\w$]+ [+-] \d+(?=[,)])", "", self._text)
        plain = re.findall(r" [-+<>|&=]+ |[*/%]|\b(?:min|max|select|\w*shift\w*|abs\w*)\(", text)
        return len(plain) + _COSTLY_OPERATIONS * len(_COSTLY.findall(text))

    def accumulates(self, own: str) -> bool:
        """Tells whether it is a sum, a minimum or a maximum of the call ``own`` and other terms."""
        call = re.escape(own)
        is_outermost = re.match(rf"(?:\(*{call} \+ |(?:min|max)\({call}, )", self._body())
        is_last = re.fullmatch(rf"(?:min|max)\(.*, {call}\)+", self._body())
        uses = re.findall(rf"(?<![\w$]){re.escape(own.partition('(')[0])}\(", self._text)
        return bool(is_outermost or is_last) and len(uses) == 1

    def _body(self) -> str:
        return self._text.rpartition(" in ")[2]

    def _expanded(self, text: str) -> str:
        expanded = re.sub(_NAME, lambda name: self._lets.get(name[0], name[0]), text)
        return expanded[:_MOST_CHARACTERS]

    def _index(self, text: str) -> Coordinate:
        names = re.findall(_NAME, text)
        variables = frozenset(self._variables[name] for name in names if name in self._variables)
        terms = re.sub(r"[()\s]", "", text).replace("-", "+-").split("+")
        numbers = [term for term in terms if re.fullmatch(r"-?\d*", term)]
        is_sum = len(numbers) + len(variables) == len(terms) and "- (" not in text
        is_sum &= all(term in self._variables or term in numbers for term in terms)
        factor, divisor = re.search(r"\*(\d+)|(\d+)\*", text), re.search(r"/(\d+)", text)
        return Coordinate(
            variables,
            sum(int(term) for term in numbers if term.strip("-")) if is_sum else None,
            (int(factor[1] or factor[2]) if factor else 1)
            / max(1, int(divisor[1]) if divisor else 1),
            is_clamped=bool(re.match(r"\(*(?:max\(min|min\(max)\(", text)) or "%" in text,
            is_data=any(name in self._functions for name in names),
        )


def _parts(text: str, start: int, separator: str) -> Iterator[str]:
    """Splits at a separator outside of parentheses, up to the one that closes."""
    depth = 0
    for found in re.compile(rf"[()]|{separator}").finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth < 0 or (depth == 0 and found[0] == separator):
            yield text[start : found.start()]
            start = found.end()
        if depth < 0:
            return
