"""Reads a source file without running it: what it imports, and a hash of what it says."""

import ast
import functools
import inspect
import itertools
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from study.core.code import text_hash
from study.plugins.importer import LISTED, READS

_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")
_IMPORTERS = ("import_module", "__import__")
_EXAMPLES = {LISTED: '["heads.wide", "losses.*"]', READS: '["config.json", "weights/*.pt"]'}
_SPELLING = ("ctx", "kind", "type_comment", "type_ignores")


class Import(NamedTuple):
    """`from a import b` gives `a` and `a.b`, which may be a module or a name in one. A listed one may end in `*`."""

    parts: tuple[str, ...]
    level: int = 0
    is_listed: bool = False


class Scan(NamedTuple):
    imports: list[Import]
    texts: list[str]  # its string literals, some of which may name files
    reads: list[str] | None = None  # the file's list of the other files that it reads, if it has one


def parsed(source: str) -> ast.Module | None:
    """None if it is not Python. Importing it then gives the error, with the user's line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def scan(source: str, top_level: bool = False) -> Scan:
    """Raises a ValueError if the file's list of imports or of files is not a plain list of names."""
    found, tree = Scan([], []), parsed(source) or ast.Module([], [])
    for node in tree.body if top_level else _reachable(tree):
        match node:
            case ast.Import(names=names):
                found.imports.extend(_import(alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = tuple(module.split(".")) if module else ()
                found.imports.append(Import(base, level))
                found.imports.extend(Import((*base, alias.name), level) for alias in names)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if name == LISTED:
                found.imports.extend(_import(each)._replace(is_listed=True) for each in _listed(node, LISTED))
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if name == READS:
                found = found._replace(reads=[*(found.reads or ()), *_listed(node, READS)])
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _IMPORTERS:
                found.imports.extend(filter(None, [_literal_import(node)]))
            case ast.Constant(value=str(text)):
                found.texts.append(text)
    return found


def exported(source: str) -> list[str]:
    """The names in a file's `__all__`."""
    tree = parsed(source) or ast.Module([], [])
    lists = [node for node in tree.body if any(getattr(each, "id", "") == "__all__" for each in ast.walk(node))]
    return [str(each.value) for node in lists for each in ast.walk(node) if isinstance(each, ast.Constant)]


def _reachable(tree: ast.AST) -> Iterator[ast.AST]:
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        is_skipped = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE
        waiting += reversed(node.orelse if isinstance(node, ast.If) and is_skipped else [*ast.iter_child_nodes(node)])


def _import(name: str) -> Import:
    return Import(tuple(filter(None, name.split("."))), len(name) - len(name.lstrip(".")))


def _listed(node: ast.Assign | ast.AnnAssign, variable: str) -> list[str]:
    if isinstance(node.value, ast.List | ast.Tuple):
        names = [each.value if isinstance(each, ast.Constant) else None for each in node.value.elts]
        if all(isinstance(name, str) and name.strip(".*") for name in names):
            return list(map(str, names))
    raise ValueError(f"line {node.lineno}: write {variable} as a list of names, such as {_EXAMPLES[variable]}")


def _literal_import(call: ast.Call) -> Import | None:
    match [*call.args, *(keyword.value for keyword in call.keywords)]:
        case [ast.Constant(value=str(name))] | [ast.Constant(value=str(name)), ast.Name(id="__package__")] if name:
            return _import(name)
    return None


@functools.lru_cache(maxsize=2048)
def meaning(source: str) -> str:
    """A hash of the syntax tree, so comments, layout and the spelling of literals do not count.

    Nor do docstrings, unless the file names `__doc__`. Stored studies are found by this hash, so it never changes.
    """
    if (tree := parsed(source)) is None:
        return text_hash(source)
    nodes = list(ast.walk(tree))
    if not any("__doc__" in (getattr(node, "id", None), getattr(node, "attr", None)) for node in nodes):
        for node in nodes:
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                node.body = node.body[ast.get_docstring(node, clean=False) is not None :]
    return text_hash(" ".join(_words(tree)))


def _words(tree: ast.AST) -> Iterator[str]:
    """Not `ast.dump`, which differs between versions of Python. A field that a version adds is empty in older code."""
    waiting: list[Any] = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, ast.Constant | ast.MatchSingleton):
            yield f"{type(item).__name__}={hex(item.value) if type(item.value) is int else ascii(item.value)}"
        elif isinstance(item, ast.AST):
            fields = {"values": _joined(item)} if isinstance(item, ast.JoinedStr) else dict(ast.iter_fields(item))
            names = sorted(name for name, value in fields.items() if value and name not in _SPELLING)
            yield f"{type(item).__name__}({','.join(names)})"
            waiting += (fields[name] for name in reversed(names))
        elif isinstance(item, list):
            yield f"[{len(item)}]"
            waiting += reversed(item)
        else:
            yield ascii(item)


def _joined(node: ast.JoinedStr) -> list[ast.expr]:
    """Versions of Python cut the plain text of an f-string into different pieces."""
    parts: list[ast.expr] = []
    for is_text, run in itertools.groupby(node.values, lambda part: isinstance(part, ast.Constant)):
        if not is_text:
            parts += run
        elif text := "".join(str(part.value) for part in run if isinstance(part, ast.Constant)):
            parts.append(ast.Constant(text))
    return parts


def takes_keyword(function: Any, key: str) -> bool | None:
    """True if it names the key, False if it would drop it, and None if it passes its `**kwargs` on to other code."""
    constructors = [vars(cls)["__init__"] for cls in getattr(function, "__mro__", ()) if "__init__" in vars(cls)]
    for each in constructors or [function]:
        if each is object.__init__ or getattr(each, "__module__", None) == "torch.nn.modules.module":
            return False
        parameters = inspect.signature(each).parameters
        if key in parameters:
            return True
        rest = next((name for name, one in parameters.items() if one.kind is one.VAR_KEYWORD), None)
        if rest is None:
            return False
        try:
            nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(each)))))
        except (OSError, TypeError, SyntaxError):
            return None
        if any(isinstance(node, ast.Constant) and node.value == key for node in nodes):  # as in kwargs.get("balance")
            return True
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == rest]
        calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".__init__"))
        to_its_base = [keyword.value for call in calls for keyword in call.keywords if keyword.arg is None]
        if not uses:
            return False
        if any(use not in to_its_base for use in uses):
            return None
    return False
