"""Gives each local file a place in the pack, and writes those places into the plan and the study file.

The study file's folder becomes `files`. Any other folder becomes `elsewhere/N`, so no name above it is kept.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from search_spaces.parser import parse
from study.core.code import Code
from study.core.plan import Plan
from study.core.specification import Data, Plugin, plugins_to_json, sources_of
from study.sharing import local_files
from study.sharing.local_files import plain

ROOT = "<pack>"  # in a packed plan, it stands for the folder that the pack is unpacked into


class Places:
    """`folder` is the study file's. The files in `attached` are found from there, so they keep their positions."""

    def __init__(self, folder: Path, attached: Iterable[Path]) -> None:
        self.folder = folder
        self.tops = {Path(os.path.commonpath([folder, *attached])): PurePosixPath("files")}

    def add(self, top: Path) -> None:
        """Gives a folder a place, unless it lies in one that has one."""
        if not self._has(top):
            self.tops[top] = PurePosixPath("elsewhere", str(len(self.tops)))

    def put(self, top: Path, name: PurePosixPath) -> None:
        """Gives a folder this place, wherever it lies."""
        self.tops = {top: name} | self.tops

    def of(self, path: Path) -> PurePosixPath:
        if not self._has(path):
            self.add(path.parent)
        return next(name / path.relative_to(top) for top, name in self.tops.items() if path.is_relative_to(top))

    def marked(self, path: Path) -> str:
        return f"{ROOT}/{self.of(path)}"

    def relative(self, path: Path, start: Path) -> str:
        return os.path.relpath(f"/{self.of(path)}", f"/{self.of(start)}")

    def written(self, path: Path) -> str:
        """As the study file would name it."""
        name = self.relative(path, self.folder)
        return name if name.startswith("../") else f"./{name}"

    def _has(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.tops))


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data in which each text, keys included, has been through `change`."""
    if isinstance(value, Mapping):
        return {change(name): with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def arguments_in(plan: Plan) -> list[str]:
    """The absolute paths that plugins get as arguments."""
    found: list[Any] = [metric.to_json() | {"plugins": {}} for metric in plan.goal.requested]
    for own in (setting.specification for setting in plan.settings):
        parts = (own.model, own.optimizer, own.criterion, own.loss, own.trainer)
        found += [part.parameters for part in parts if part and part.name in own.plugins]
        splits = own.data.parameters.get("splits", {}).values()
        found += [own.data.parameters.get("arguments"), *(keys for keys in splits if "corruption" in keys)]
    return list(dict.fromkeys(local_files.absolute_paths(found)))


def renamed(plan: Plan, places: Places) -> dict[str, str]:
    """What the packed plan has in place of each reference and argument that names a local folder."""
    references = {old: new for old, new in _references(plan, places).items() if "/" in old}
    return {text: places.marked(plain(text)) for text in arguments_in(plan)} | references


def relocated(plan: Plan, places: Places, roots: Mapping[str, Path], edit: Callable[[str], str]) -> Plan:
    """Identities stay. `roots` has the folder of each built-in data set that is packed, and `edit` changes source."""
    plugins = {each.path + each.attribute: _plugin(each, places, edit) for _, each in local_files.plugins_of(plan)}
    texts = renamed(plan, places)

    def moved(value: Any, key: str = "") -> Any:
        if key == "plugins":
            return plugins_to_json({name: plugins[each["path"] + each["attribute"]] for name, each in value.items()})
        if key == "data":
            return value | _data(Data.from_json(value, {}), places, roots)
        if isinstance(value, dict) and key not in ("parameters", "values"):
            return {name: moved(item, "" if key == "risks" else name) for name, item in value.items()}
        return list(map(moved, value)) if isinstance(value, list) else value

    stored = plan.to_json()
    parts = {name: moved(stored[name], name) for name in ("settings", "risks")} | {"search": stored.get("search")}
    parts = {name: with_texts(part, lambda text: texts.get(text, text)) for name, part in parts.items() if part}
    return replace(Plan.from_json(stored | parts | {"sources": sources_of(plugins.values())}), origin=())


def study_text(plan: Plan, places: Places, file_name: str, keeps_comments: bool) -> str:
    """The study file, with the places in the pack. Its own text is kept if none of them has changed."""
    found = [Path(data.path) for data in local_files.data_of(plan) if data.path and data.plugin is None]
    found += [path for data in local_files.data_of(plan) for path in local_files.companions(data)]
    texts = {text: places.written(plain(text)) for text in arguments_in(plan)} | _references(plan, places)

    def new(text: str, words: set[str]) -> str:
        if text in texts:
            return texts[text]
        if "dataset" not in words or not {".", "/"} & set(text):
            return text
        # One from --set or from a dict may be relative to another folder, so its end counts too.
        here, end = plain(places.folder / os.path.expanduser(text)), plain(f"/{text}").parts[1:]  # noqa: PTH111
        same = [path for path in found if path == here.resolve()] or [p for p in found if p.parts[-len(end) :] == end]
        if same:
            is_right = not Path(text).is_absolute() and os.path.normpath(text) == places.relative(
                same[0], places.folder
            )
            return text if is_right else places.written(same[0])
        return text

    def changed(value: Any, words: set[str]) -> Any:
        if isinstance(value, dict):
            return {
                texts.get(name, name): changed(item, words | set(str(name).split("."))) for name, item in value.items()
            }
        if isinstance(value, list):
            return [changed(item, words) for item in value]
        return new(value, words) if isinstance(value, str) else value

    before = parse(plan.text, file_name)[0] or {}
    after = ({} if Path(file_name).stem == plan.name else {"name": plan.name}) | changed(before, set())
    if keeps_comments and after == before:
        return plan.text
    return yaml.safe_dump(after, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def unpacked(stored: bytes, folder: Path) -> Any:
    """A packed plan's JSON, with its paths in `folder`."""

    def placed(text: str) -> str:
        return str(folder) + text.removeprefix(ROOT) if text.startswith(f"{ROOT}/") else text

    found = json.loads(stored)
    return found | {name: with_texts(found[name], placed) for name in ("settings", "risks", "search") if name in found}


def _references(plan: Plan, places: Places) -> dict[str, str]:
    """Those that are no longer right, such as a notebook's. A module is found by its name, wherever it is."""
    found = {}
    for old, plugin in local_files.plugins_of(plan):
        place = old.rpartition(":")[0]
        is_file = plugin.files and (place.endswith(".py") or "/" in place or place.startswith("__main__"))
        if is_file and os.path.normpath(place) != places.relative(Path(plugin.path), places.folder):
            found[old] = f"{places.written(Path(plugin.path))}:{plugin.attribute}"
    return found


def _plugin(plugin: Plugin, places: Places, edit: Callable[[str], str]) -> Plugin:
    if (code := plugin.files) is None:
        return replace(plugin, path=str(plugin.module))
    root = Path(code.folder(plugin.path))

    def moved(files: Mapping[str, str]) -> dict[str, str]:
        return {places.relative(plain(root / name), root): content for name, content in files.items()}

    new = Code(
        files={name: edit(source) for name, source in code.files.items()},
        names=code.names,
        libraries=code.libraries,
        reads=moved(code.reads),
        seen=None if code.seen is None else moved(code.counted),
    )
    return replace(plugin, path=places.marked(Path(plugin.path)), source=None, code=new, code_key=new.key)


def _data(data: Data, places: Places, roots: Mapping[str, Path]) -> dict[str, Any]:
    """Its `path` and its `parameters`."""
    is_built_in = not local_files.is_users_file(data) and "function" not in data.parameters

    def moved(written: str, key: str) -> str:
        start = local_files.start_of(data, key)
        return places.marked(plain(written)) if is_built_in else places.relative(plain(start / written), start)

    keys = dict(data.parameters)
    keys |= {key: moved(keys[key], key) for key in ("test", "validation") if keys.get(key)}
    if "metadata" in keys:
        keys["metadata"] = [moved(each, "metadata") for each in keys["metadata"]]
    if "splits" in keys:
        given = {name: own for name, own in keys["splits"].items() if list(own) == ["path"]}
        keys["splits"] = keys["splits"] | {name: {"path": moved(own["path"], "splits")} for name, own in given.items()}
    path = Path(data.path) if data.path else roots.get(data.name)
    return {"path": path and places.marked(path), "parameters": keys}
