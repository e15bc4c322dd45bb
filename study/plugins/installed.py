"""Tells installed libraries, whose versions are recorded, from the user's own modules, whose source is stored."""

import functools
import json
import os
import sys
from collections.abc import Mapping
from importlib import machinery, metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

OURS = ("criteria", "search_spaces", "study")
_MOST_FILES = 500


class Found(NamedTuple):
    """What Python itself would import under a top-level name."""

    path: Path | None = None  # its file or folder, if it is the user's own
    obstacle: str = ""  # why it counts as a library, although it is the user's own
    place: Path | None = None  # its file or folder, if there is an obstacle


def find(name: str) -> Found | None:
    """It imports nothing. `sys.modules` comes last, as it may hold the equally named file of another study."""
    if name in sys.stdlib_module_names or name in (*OURS, "__main__"):
        return Found()
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
    if spec is None:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None:
            return Found() if name in sys.modules else None
    if spec.origin in ("built-in", "frozen") or not (spec.origin or spec.submodule_search_locations):
        return Found()
    places = [Path(each).absolute() for each in spec.submodule_search_locations or [str(spec.origin)]]
    if any(_is_installed(name, place) for place in places):
        is_own = any(map(_is_from_a_folder, _distributions(name))) and not _obstacle(places[0])
        return Found(places[0] if is_own else None)
    return Found(None, obstacle, places[0]) if (obstacle := _obstacle(places[0])) else Found(places[0])


def module_files(place: Path) -> list[Path]:
    """The source and the compiled modules in a package's folder, or the one file or archive that holds it."""
    if place.is_dir():
        endings = tuple(machinery.all_suffixes())
        return sorted(
            file for file in place.rglob("*") if file.name.endswith(endings) and file.parent.name != "__pycache__"
        )
    return [each for each in (place, *place.parents) if each.is_file()]


@functools.cache
def versions(name: str) -> dict[str, str]:
    """Of the distributions that give a top-level name."""
    return {} if name in sys.stdlib_module_names or name in OURS else {d.name: d.version for d in _distributions(name)}


def _distributions(name: str) -> list[metadata.Distribution]:
    # The list of all is slow to make, and most distributions have their module's name.
    names = _by_module().get(name, []) if not (found := list(metadata.distributions(name=name))) else []
    return found[:1] or [each for other in names for each in metadata.distributions(name=other)]


@functools.cache
def _by_module() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _is_installed(name: str, place: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(place.parts):
        return True
    records = (each.read_text("RECORD") or "" for each in metadata.distributions(path=[str(place.parent)]))
    return any(line.startswith((f"{name}/", f"{name}.")) for record in records for line in record.splitlines())


def _is_from_a_folder(distribution: metadata.Distribution) -> bool:
    """As after `pip install .`, which a user repeats after each edit without raising the version."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return "dir_info" in origin and os.path.isdir(unquote(urlsplit(origin["url"]).path))  # noqa: PTH112 (never raises)


def _obstacle(place: Path) -> str:
    if not place.exists():
        return "is not in a plain folder"
    names = [] if place.is_dir() else [place.name]
    for folder, inner, files in os.walk(place):
        inner[:] = [each for each in inner if Path(folder, each, "__init__.py").exists()]
        names += files
    if any(name.endswith((*machinery.EXTENSION_SUFFIXES, ".pyc")) for name in names):
        return "has compiled modules"
    return f"has over {_MOST_FILES} files" if sum(name.endswith(".py") for name in names) > _MOST_FILES else ""
