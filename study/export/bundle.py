"""The code and the pinned requirements that go with an exported model."""

import ast
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from study.core.specification import Plugin, Specification, digest
from study.learners import models

_ROOT = Path(__file__).parents[2]
_LOADER = "study.export.loader"
_COPIED = ("criteria", "study")
_DISTRIBUTION = "risksweep"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bundle:
    """The copy is a package named by a hash of its code.

    MLflow puts it first on the path. Under our own names it would replace an installed risksweep, or a user's study.py,
    and models from two versions could not share a process.
    """

    files: dict[str, str]  # the source, by its path from the root of the project
    requirements: list[str]

    @property
    def package(self) -> str:
        return f"risksweep_model_{digest(self.files, 12)}"

    @property
    def loader(self) -> str:
        return f"{self.package}.{_LOADER}"

    def write(self, folder: Path) -> Path:
        """Returns the package's folder."""
        ours, package = "|".join(_COPIED), self.package
        for name, source in (self.files | {"__init__.py": ""}).items():
            source = re.sub(rf"(?m)^( *from )(?=({ours})\b[\w.]* import )", rf"\1{package}.", source)
            source = re.sub(rf"(?m)^( *)(?=import ({ours})$)", rf"\1from {package} ", source)
            (path := folder / package / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, encoding="utf-8")
        return folder / package


def of(specification: Specification) -> Bundle:
    """For a specification whose only plugins are those of its model."""
    users = {name for plugin in specification.plugins.values() for name in _imported_by(plugin)}
    files, libraries = _with_imports([_LOADER, *(name for name in users if _top(name) == "criteria")])
    if not specification.plugins and models.is_torchvision(specification.model.name):
        libraries.add("torchvision")
    return Bundle(files, _pinned(libraries | {_top(name) for name in users} - {"criteria"}))


def _imported_by(plugin: Plugin) -> Iterable[str]:
    if (code := plugin.files) is None:
        return [str(plugin.module)]
    names = (name for source in code.files.values() for name in _imports(ast.walk(ast.parse(source))))
    return [name for name in names if _top(name) not in code.names]


def _with_imports(modules: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """Our files that importing these modules runs, and the other top-level modules that they import."""
    files, libraries, waiting = dict[str, str](), set[str](), list(modules)
    while waiting:
        if _top(name := waiting.pop()) not in _COPIED:
            libraries.add(_top(name))
            continue
        path = name.replace(".", "/")
        waiting += filter(None, [name.rpartition(".")[0]])
        for file in (f"{path}/__init__.py", f"{path}.py"):
            # A class, such as `Table`, must not find table.py on a file system that ignores case.
            if file not in files and file.islower() and (_ROOT / file).is_file():
                files[file] = (_ROOT / file).read_text(encoding="utf-8")
                waiting += _imports(ast.parse(files[file]).body)
    return files, libraries


def _imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """`from a import b` gives `a.b`, which may be a module or a name in one."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _pinned(modules: set[str]) -> list[str]:
    installed, names = metadata.packages_distributions(), set[str]()
    for module in sorted(modules - sys.stdlib_module_names):
        # MLflow's files are in three distributions, of which this one requires the others.
        found = ["mlflow"] if module == "mlflow" else [n for n in installed.get(module, []) if n != _DISTRIBUTION]
        if not found:
            log.warning(
                "The model's code imports %s, which is not among its requirements. Unless that import is optional, "
                "the model loads only where it can be imported.",
                module,
            )
        names.update(found)
    # A local part, such as +cu130, is on no public index.
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names, key=str.lower)]


def _top(module: str) -> str:
    return module.partition(".")[0]
