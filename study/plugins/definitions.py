"""Finds the source of a function or class of the running interpreter, and the names that it uses."""

import __future__

import ast
import contextlib
import inspect
import linecache
import os
import symtable
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from study.plugins import read_source, syntax
from study.plugins.literals import Unwritable

Node = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda


@dataclass(frozen=True)
class Definition:
    """`scope` has what its names mean now. `postpones` is whether its annotations are left unevaluated."""

    node: Node
    text: str
    scope: dict[str, Any]
    postpones: bool

    def names(self) -> tuple[list[str], list[str]]:
        """Those that are needed to define it, and those that are needed only to call it."""
        try:
            tables = [symtable.symtable(self.text, "<definition>", "exec")]
        except SyntaxError:
            raise Unwritable("code that assigns to a variable of the function around it") from None
        used = {symbol.get_name() for symbol in tables[0].get_symbols() if symbol.is_referenced()}
        for table in tables:
            tables += table.get_children()
            used |= {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
        used = {name for name in used & self.scope.keys() if not name.startswith("__")}
        early = used & {node.id for node in _outside_bodies(self.node) if isinstance(node, ast.Name)}
        return sorted(early), sorted(used - early)

    def submodules(self) -> list[str]:
        """Such as `scipy.special` in `scipy.special.erf(x)`, which `import scipy` alone may not give."""
        found = set()
        for node in ast.walk(self.node):
            first, _, rest = ast.unparse(node).partition(".") if isinstance(node, ast.Attribute) else ("", "", "")
            module = self.scope.get(first)
            if isinstance(module, types.ModuleType) and all(map(str.isidentifier, rest.split("."))):
                with contextlib.suppress(AttributeError):
                    name = f"{module.__name__}.{rest}"
                    for part in rest.split("."):
                        module = getattr(module, part)
                    found |= {name} if isinstance(module, types.ModuleType) and module.__name__ == name else set()
        return sorted(found)


def is_code(value: Any) -> bool:
    return inspect.isclass(value) or (not inspect.ismethod(value) and inspect.isfunction(unwrapped(value)))


def unwrapped(value: Any) -> Any:
    value = value.fget if isinstance(value, property) else value
    return inspect.unwrap(value) if callable(value) or isinstance(value, classmethod) else value


def of(value: Any) -> Definition:
    """A function knows the cell that made it, even if that cell was edited since. A class is found by its methods."""
    if inspect.isclass(value):
        members = filter(inspect.isfunction, map(unwrapped, vars(value).values()))
        functions = [each for each in members if each.__code__.co_qualname.startswith(f"{value.__qualname__}.")]
    else:
        functions = [unwrapped(value)]
    scope = dict(functions[0].__globals__ if functions else vars(sys.modules.get(value.__module__, sys)))
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                scope[name] = cell.cell_contents
    code = functions[0].__code__ if functions else None
    if code is not None:
        sources = [_source([each.__code__ for each in functions if each.__code__.co_filename == code.co_filename])]
    else:  # IPython keeps the cells that were run in `_ih`
        sources = [*reversed(scope.get("_ih", [])), "".join(linecache.getlines(scope.get("__file__", "")))]
    for source in sources:
        nodes = [node for node in ast.walk(syntax.parsed(source) or ast.Module([], [])) if _defines(node, value, code)]
        if len(nodes) > 1 and isinstance(nodes[0], ast.Lambda):
            raise Unwritable("one of several lambdas on a line: write it with def")
        if nodes and isinstance(node := nodes[-1], Node):
            postpones = bool(code and code.co_flags & __future__.annotations.compiler_flag)
            return Definition(node, _text(node, source), scope, postpones)
    raise Unwritable("code whose source Python has not kept: define it in a file, or in a cell without %%")


def _source(codes: list[types.CodeType]) -> str:
    """Of the cell or file that gave this code. A script may have been edited since, and may have been run again."""
    name = codes[0].co_filename
    kept = "".join(linecache.getlines(name))
    if not os.path.isfile(name):  # noqa: PTH113 (never raises)
        return kept
    now = read_source(Path(name))
    if Path(name).stat().st_mtime < psutil.Process().create_time() - 1:  # which is known to a second
        return now
    for source in (now, kept):
        if all(code in _compiled(source, code) for code in codes):
            return source
    raise Unwritable(f"code of {name}, which was edited after it was run: run that file again")


def _compiled(source: str, like: types.CodeType) -> Iterator[types.CodeType]:
    """All the code in a source, compiled as a whole and then, as IPython does, by statement."""
    tree = syntax.parsed(source) or ast.Module([], [])
    flags = like.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for body in (tree.body, *([statement] for statement in tree.body)):
        with contextlib.suppress(SyntaxError):
            codes = [compile(ast.Module(body, []), like.co_filename, "exec", flags, dont_inherit=True)]
            for code in codes:
                codes += (each for each in code.co_consts if isinstance(each, types.CodeType))
            yield from codes


def _defines(node: ast.AST, value: Any, code: types.CodeType | None) -> bool:
    if inspect.isclass(value):
        if not isinstance(node, ast.ClassDef) or node.name != value.__name__:
            return False
        return code is None or node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)
    if code is None or not isinstance(node, Node):
        return False
    return (getattr(node, "name", "<lambda>"), _first_line(node)) == (code.co_name, code.co_firstlineno)


def _first_line(node: Node) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _text(node: Node, source: str) -> str:
    """As it was typed, unless it is indented: taking that away would change strings of several lines."""
    if node.col_offset or isinstance(node, ast.Lambda):
        return ast.unparse(node)
    return "\n".join(source.split("\n")[_first_line(node) - 1 : node.end_lineno])


def _outside_bodies(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    body = [node.body] if isinstance(node, ast.Lambda) else node.body if isinstance(node, ast.FunctionDef) else []
    for child in ast.iter_child_nodes(node):
        if child not in body:
            yield from _outside_bodies(child)
