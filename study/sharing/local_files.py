"""Which files of this machine a study depends on: those that its plugins read, and its data."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from study.core.errors import InputError
from study.core.plan import Plan
from study.core.specification import Data, Plugin
from study.data import readers
from study.data.image_files import files_below, is_image
from study.data.options import ReadOptions
from study.planning.code import named_files
from study.plugins import opened

_OWN_DATA = ("table", "npz", "arrow", "images")
_watching: list[set[Path]] = []


def plugins_of(plan: Plan) -> list[tuple[str, Plugin]]:
    """With their references, and with those of parents."""
    used = [plan.goal.plugins]
    for setting in plan.settings:
        own = setting.specification
        used.append(own.plugins)
        while own.parent:
            used.append((own := own.parent.specification).plugins)
    return list({(name, each.path): (name, each) for plugins in used for name, each in plugins.items()}.values())


def data_of(plan: Plan) -> list[Data]:
    """One of each data set's folds, since they all read the same files."""
    found = (trial.specification.data for trial in plan.trials)
    return list({repr([each.name, each.path, each.parameters | {"fold": 0}]): each for each in found}.values())


def is_users_file(data: Data) -> bool:
    """Otherwise it is built in, or comes from a function."""
    return data.name in _OWN_DATA


def absolute_paths(value: Any) -> Iterator[str]:
    """Among the arguments of a plugin. A text such as `/train/x`, which names no place here, is none."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from absolute_paths(item)
    elif isinstance(value, str) and value.startswith(("/", "~/")) and ".py:" not in value:
        path = Path(value).expanduser()
        if len(path.parts) > 1 and os.path.exists(path.parent if len(path.parts) > 2 else path):  # noqa: PTH110 (never raises)
            yield value


def plain(path: str | os.PathLike[str]) -> Path:
    """Without `..` and `~`. Links are not followed: the pack keeps each file under the name that is used for it."""
    return Path(os.path.normpath(Path(path).expanduser()))


def read_by(plugin: Plugin) -> dict[str, Path]:
    """The files that count as its source does, by the names that its `Code` has for them."""
    code = plugin.code
    return {name: plain(code.folder(plugin.path) / name) for name in code.reads | code.counted} if code else {}


def start_of(data: Data, key: str) -> Path:
    """What the paths under a key of its parameters are relative to. A built-in data set's are absolute."""
    path = Path(data.path or "/")
    return path if data.name == readers.FUNCTION or (data.name == "images" and key != "test") else path.parent


def companions(data: Data) -> list[Path]:
    """The files and folders of its other splits, and its tables of metadata."""
    options = ReadOptions(**data.parameters)
    others = [options.validation, *options.metadata, *(keys.get("path") for keys in options.splits.values())]
    found = [plain(start_of(data, "") / each) for each in others if each]
    return found + ([plain(start_of(data, "test") / options.test)] if options.test else [])


def given_files(data: Data) -> list[Path]:
    """The files that the study file names. Of a folder these are the images and their table, and nothing else."""
    found = []
    for path in ([Path(str(data.path))] if is_users_file(data) else []) + companions(data):
        inside = files_below(path) if path.is_dir() else []
        found += [each for each in inside if is_image(each) or each == path / "metadata.csv"] if inside else [path]
    return found


def opened_files(data: Data, path: Path | None) -> set[Path]:
    """Reads a function's or a built-in data set at `path`, checks it, and returns the files that were opened for it."""
    with _watched() as seen:
        readers.find_again(data, path)
    if (plugin := data.plugin) is None:
        return {file for file in seen if file.is_file()}
    folder = path or Path(str(data.path))
    # Python does not see what compiled code opens, so what the source or an argument names counts too.
    if plugin.code:
        seen.update(named_files.find(plugin.code, plugin.path, plugin.attribute))
        seen.update(named_files.find(plugin.code, str(folder / plugin.code.entry), plugin.attribute))
    texts = [each for each in data.parameters["arguments"].values() if isinstance(each, str)]
    for named in (plain(folder / os.path.expanduser(text)) for text in texts):  # noqa: PTH111 (never raises)
        is_unseen = os.path.exists(named) and not any(each.is_relative_to(named) for each in (*seen, folder))  # noqa: PTH110
        seen.update(
            file for file in (files_below(named) if is_unseen else ()) if file.name.endswith(named_files.ENDINGS)
        )
    own = (file for file in seen if os.path.isfile(file) and opened.is_own(file, folder))  # noqa: PTH113
    return {file for file in own if file.suffix not in (".py", ".pyc")}


def require_present(path: Path) -> Path:
    if not path.exists():
        cure = "if it has moved, run the study file again, which trains nothing and records the new place"
        raise InputError(f"{path} belongs in the pack, and does not exist: {cure}")
    return path


@contextlib.contextmanager
def _watched() -> Iterator[set[Path]]:
    _install_hook()
    _watching.append(seen := set[Path]())
    try:
        yield seen
    finally:
        _watching.pop()


@functools.cache  # Python cannot remove a hook
def _install_hook() -> None:
    def notice(event: str, arguments: tuple[Any, ...]) -> None:
        if _watching and event in ("open", "sqlite3.connect") and not isinstance(arguments[0], int):
            with contextlib.suppress(OSError, TypeError, ValueError):
                _watching[-1].add(Path(os.path.abspath(os.fsdecode(arguments[0]))))  # noqa: PTH100 (it drops `..`)

    sys.addaudithook(notice)
