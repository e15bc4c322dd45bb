"""The files that a plugin's source names, of the kinds that compiled code opens without Python seeing it."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from study.core.code import Code
from study.plugins import imports, syntax

ENDINGS = (*imports.WEIGHTS, ".h5", ".hdf5", ".hdf", ".parquet", ".pq", ".feather", ".arrow")


def find(code: Code, path: str, attribute: str) -> Iterator[Path]:
    """Beside its source files, or in a folder that it names too, as in `HERE / "tables" / "widths.parquet"`."""
    if not any(ending in source for source in code.files.values() for ending in ENDINGS):
        return
    texts = texts_used(code, attribute)
    places = {Path(code.folder(path), file).parent / text for file in code.files for text in ("", *texts)}
    for folder in filter(os.path.isdir, places):
        yield from (Path(os.path.normpath(folder / text)) for text in texts if text.endswith(ENDINGS))


def texts_used(code: Code, attribute: str) -> set[str]:
    """Those in the code that the attribute uses. A data function in the same file names a table that must not count."""
    waiting = [node for tree in map(syntax.parsed, code.files.values()) if tree for node in tree.body]
    names, texts = {attribute.partition(".")[0]}, set[str]()
    while used := [node for node in waiting if _is_used(node, names)]:
        waiting = [node for node in waiting if node not in used]
        for node in (each for statement in used for each in ast.walk(statement)):
            match node:
                case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
                    names.add(name)
                case ast.Constant(value=str(text)):
                    texts.add(text)
    return texts


def _is_used(statement: ast.stmt, names: set[str]) -> bool:
    """A statement that does more than define a name may matter to any plugin, and a decorator may register it."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=[]) | ast.ClassDef(name=name, decorator_list=[]):
            return name in names
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name in names
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return False
    return True
