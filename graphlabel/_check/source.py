"""What the text of the user's code says: which variables a statement uses, and where they are assigned."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from graphlabel._check.report import Site

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_LEAVES = (ast.Raise, ast.Return, ast.Continue, ast.Break)


class VariableName(NamedTuple):
    """`self.state["step"]` has the root `self` and the keys `state` and `step`."""

    text: str
    root: str
    keys: tuple[str | int, ...]

    @property
    def last(self) -> str | int:
        return self.keys[-1] if self.keys else self.root


class Assignment(NamedTuple):
    site: Site
    target: VariableName
    value: ast.expr
    #: The function that it is in, or None at the top of the file.
    function: _Function | None
    #: It works from the earlier value, as in `self.step += 1` or `n = n + 1`.
    counts: bool
    #: It is not inside an `if`, or any other block of its function that may be passed over.
    always_runs: bool


class SourceFile:
    """A file that cannot be read or parsed has no statements."""

    def __init__(self, file: str) -> None:
        self._file = file
        #: By line: the innermost statement, and the function that it is in.
        self._statements: dict[int, tuple[ast.stmt, _Function | None]] = {}
        self._assignments: dict[str | int, list[Assignment]] = {}
        self._variables: dict[int, list[VariableName]] = {}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError):
            return
        self._index(tree, None)

    def _index(self, block: ast.AST, function: _Function | None, *, always_runs: bool = True) -> None:
        for node in ast.iter_child_nodes(block):
            if isinstance(node, ast.stmt):
                lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                self._statements.update(dict.fromkeys(lines, (node, function)))
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value is not None:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for target in (name for each in targets for name in variables_in(each, stored=True)):
                    counts = isinstance(node, ast.AugAssign) or target in variables_in(node.value)
                    site = Site(self._file, node.lineno)
                    assignment = Assignment(site, target, node.value, function, counts, always_runs)
                    self._assignments.setdefault(target.last, []).append(assignment)
            elif not isinstance(node, ast.expr):
                if isinstance(node, _Function):
                    self._index(node, node)
                else:
                    self._index(node, function, always_runs=always_runs and isinstance(node, ast.For | ast.With))

    def assignments(self, variable: VariableName) -> list[Assignment]:
        """Those that may be to this variable. Its object can go by another name there, so the last key decides."""
        return [
            each for each in self._assignments.get(variable.last, ()) if bool(each.target.keys) == bool(variable.keys)
        ]

    def in_same_function(self, line: int, variable: VariableName) -> list[Assignment]:
        function = self._statements.get(line, (None, None))[1]
        return [each for each in self.assignments(variable) if each.function is function and each.target == variable]

    def in_one_function(self, one: Site, other: Site) -> bool:
        first, second = (self._statements.get(site.line, (None, None))[1] for site in (one, other))
        return first is not None and first is second

    def variables_at(self, line: int) -> list[VariableName]:
        """Those that the statement reads, directly or through local variables of its function.

        After `end = self.length + 1`, the statement `cache[:end]` gives `cache`, `end` and `self.length`.
        """
        if line not in self._variables:
            self._variables[line] = self._find_variables(line)
        return self._variables[line]

    def _find_variables(self, line: int) -> list[VariableName]:
        statement, function = self._statements.get(line, (None, None))
        if statement is None:
            return []
        own_parts = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem)]
        found = [name for part in own_parts for name in variables_in(part)]
        for name in found:
            for assignment in self.in_same_function(line, name) if function and not name.keys else ():
                if assignment.site.line < line:
                    found += [other for other in dict.fromkeys(variables_in(assignment.value)) if other not in found]
        return list(dict.fromkeys(found))

    def is_condition(self, line: int) -> bool:
        return isinstance(self._statements.get(line, (None, None))[0], ast.If | ast.While | ast.Assert)

    def answer_that_goes_on(self, line: int, visits: int) -> bool:
        """Which truth value for a condition on this line lets more of the code run, after that many earlier visits.

        That is False for `if x.isnan().any(): raise ...`, and True for `assert x.all()` and `if mask.any(): work()`.
        A condition that ends a loop, or that has an `else`, gets the other answer every second time.
        """
        statement = self._statements.get(line, (None, None))[0]
        if not isinstance(statement, ast.If | ast.While | ast.Assert):
            return visits % 2 == 1
        last = statement.body[-1] if isinstance(statement, ast.If) else None
        wanted = not isinstance(last, _LEAVES)
        has_two_ways = (
            isinstance(statement, ast.If)
            and wanted
            and statement.orelse
            and not isinstance(statement.orelse[-1], ast.Raise)
        )
        if visits % 2 and (has_two_ways or isinstance(statement, ast.While) or isinstance(last, ast.Break)):
            wanted = not wanted
        is_negated = isinstance(statement.test, ast.UnaryOp) and isinstance(statement.test.op, ast.Not)
        return wanted != is_negated


@functools.lru_cache(maxsize=512)
def source_file(file: str) -> SourceFile:
    return SourceFile(file)


def variables_in(node: ast.AST, *, stored: bool = False) -> Iterator[VariableName]:
    """The longest names in an expression: `a.b[i] * c["d"]` has `a.b`, `i` and `c["d"]`."""
    if (name := _variable(node)) is not None:
        if stored == isinstance(getattr(node, "ctx", None), ast.Store):
            yield name
    else:
        for child in ast.iter_child_nodes(node):
            yield from variables_in(child, stored=stored)


def _variable(node: ast.AST) -> VariableName | None:
    if isinstance(node, ast.Name):
        return VariableName(node.id, node.id, ())
    key: str | int
    if isinstance(node, ast.Attribute):
        key, text = node.attr, f".{node.attr}"
    elif (
        isinstance(node, ast.Subscript)
        and isinstance(node.slice, ast.Constant)
        and isinstance(node.slice.value, str | int)
    ):
        key, text = node.slice.value, f"[{node.slice.value!r}]"
    else:
        return None
    holder = _variable(node.value)
    return holder and VariableName(holder.text + text, holder.root, (*holder.keys, key))
