"""Finds the source of a function or class of the running interpreter, and the names that it uses."""

import __future__

import ast
import contextlib
import enum
import inspect
import linecache
import math
import os
import symtable
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from study.plugins import read_source, syntax

Node = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda
_MOST_VALUES = 10_000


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


class Unwritable(Exception):
    """Its text says what the value is."""


def literal(value: Any, name_of: Callable[[Any], str]) -> str:
    """`name_of` gives the name of a function, a class or any other object, or raises `Unwritable`."""

    def each(items: Any) -> list[str]:
        _require_small(len(items), f"a {type(value).__name__}")
        return [literal(item, name_of) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, str, bytes, range) or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind is float:
        return f"{name_of(float)}('{value}')"
    if kind in (list, tuple):
        items = "".join(f"{item}, " for item in each(value)).rstrip()
        return f"[{items}]" if kind is list else f"({items})"
    if kind in (set, frozenset):
        return f"{name_of(kind)}([{', '.join(sorted(each(value)))}])"
    if kind is dict:
        return "{" + ", ".join(map("{}: {}".format, each(value), each(value.values()))) + "}"
    if isinstance(value, enum.Enum):
        return f"{name_of(kind)}({literal(value.value, name_of)})"
    if isinstance(value, Path | torch.device):
        return f"{name_of(Path if isinstance(value, Path) else kind)}({str(value)!r})"
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        _require_small(value.size, "an array")
        array = f"{name_of(np.array)}({literal(value.tolist(), name_of)}, {str(value.dtype)!r})"
        return array if kind is np.ndarray else f"{array}[()]"
    if kind is torch.Tensor and not value.requires_grad:
        _require_small(value.numel(), "a tensor")
        return f"{name_of(torch.tensor)}({literal(value.tolist(), name_of)}, dtype={name_of(value.dtype)})"
    return name_of(value)


def _require_small(count: int, what: str) -> None:
    if count > _MOST_VALUES:
        raise Unwritable(f"{what} of {count:,} values, past the limit of {_MOST_VALUES:,}")


def home(value: Any) -> tuple[str, str] | None:
    """The shortest module and the name under which another process can import this very object, if it can."""
    written = str(value).rpartition(".")[2] if isinstance(value, torch.dtype) else ""
    name, module = getattr(value, "__name__", written), getattr(value, "__module__", None) or type(value).__module__
    if not isinstance(name, str) or not name.isidentifier() or module.startswith(("__main__", "risksweep_plugin_")):
        return None
    parts = module.split(".")
    above = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for place in (*above[:-1], *["torch.nn.functional"] * (module == "torch._C._nn"), module):
        if vars(sys.modules.get(place, sys)).get(name) is value:
            return place, name
    return None
