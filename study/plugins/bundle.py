"""The code and the pinned requirements that go with an exported model."""

import ast
import logging
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from study.core.specification import Plugin, digest
from study.plugins import imports, installed, syntax

_ROOT = Path(__file__).parents[2]
_DISTRIBUTION = "risksweep"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bundle:
    """The copy is a package named by a hash of its code.

    MLflow puts it first on the path. Under our own names it would replace an installed risksweep, or a user's study.py,
    and models from two versions could not share a process.
    """

    entry: str  # the module that loads the model
    files: dict[str, str]  # the source, by its path from the root of the project
    requirements: list[str]

    @property
    def package(self) -> str:
        return f"risksweep_model_{digest(self.files, 12)}"

    @property
    def loader(self) -> str:
        return f"{self.package}.{self.entry}"

    def write(self, folder: Path) -> Path:
        """Returns the package's folder."""
        for name, source in (self.files | {"__init__.py": ""}).items():
            (path := folder / self.package / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(ast.unparse(_Moved(self.package).visit(ast.parse(source))), encoding="utf-8")
        return folder / self.package


class _Moved(ast.NodeTransformer):
    """Leads the imports of our own packages into the copy."""

    def __init__(self, package: str) -> None:
        self._package = package

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        is_ours = _top(node.module or "") in installed.OURS
        return ast.ImportFrom(f"{self._package}.{node.module}", node.names, 0) if is_ours else node

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        return ast.ImportFrom(self._package, node.names, 0) if node.names[0].name in installed.OURS else node


def of(entry: str, plugins: Iterable[Plugin], libraries: Iterable[str] = ()) -> Bundle:
    """All that the module `entry` and the plugins need. `libraries` are those that it imports inside functions."""
    users = {name for plugin in plugins for name in _imported_by(plugin)}
    files, others = imports.of_ours([entry, *(name for name in users if _top(name) == "criteria")], _ROOT)
    return Bundle(entry, files, _pinned({*others, *libraries, *map(_top, users)} - {"criteria", "study"}))


def _imported_by(plugin: Plugin) -> Iterable[str]:
    if (code := plugin.files) is None:
        return [str(plugin.module)]
    found = (each for source in code.files.values() for each in syntax.scan(source).imports)
    return [".".join(each.parts) for each in found if not each.level and each.parts[0] not in code.names]


def _pinned(modules: set[str]) -> list[str]:
    providers, names = metadata.packages_distributions(), set[str]()
    for module in sorted(modules - sys.stdlib_module_names):
        # MLflow's files are in three distributions, of which this one requires the others.
        found = ["mlflow"] if module == "mlflow" else [n for n in providers.get(module, []) if n != _DISTRIBUTION]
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
