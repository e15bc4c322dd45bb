"""What a job knows of the machine that has the user's files: its plugins as they were followed there, and its lines."""

import contextlib
import json
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from search_spaces import schema
from search_spaces.document import Document, Key
from study.core.errors import InputError
from study.core.specification import Plugin, plugins_from_json, plugins_to_json, sources_of
from study.plugins import imports, references, revisions

_FILE = ".submitted.json"
_NAME_CODE = ("name", "criterion", "learner", "function", "corruption", "dataset", "model", "loss")
log = logging.getLogger(__name__)


def write(document: Document, sent: Path, functions_folder: str | None = None, moved: Collection[str] = ()) -> None:
    """`sent` is the copy of the study file, in which a reference's path may be another.

    Data functions will run in `functions_folder`, as seen from `sent`. Those whose references are `moved` get the copy
    of their file as `__file__`, so that they find the copies of their data.
    """
    copied = dict(_texts(yaml.safe_load(sent.read_bytes()), ()))
    plugins: dict[str, Plugin] = {}
    for key, text in _texts(document.data, ()):
        word = [part for part in key if isinstance(part, str)][-1].rpartition(".")[2]
        is_code = ".py:" in text or text in document.given or (word in _NAME_CODE and key != ("name",))
        if is_code and schema.is_reference(text) and copied[key] not in plugins:
            plugins |= {copied[key]: plugin} if (plugin := followed(text, document, key)) else {}
    content: dict[str, Any] = {"plugins": plugins_to_json(plugins), "sources": sources_of(plugins.values())}
    content |= {"study_file": str(file)} if (file := study_file(document)) else {}
    content |= {"origin": document.origin, "lines": list(document.lines.items()), "functions_folder": functions_folder}
    content["moved"] = [copied[key] for key, text in _texts(document.data, ()) if text in moved]
    sent.with_name(_FILE).write_text(json.dumps(content), encoding="utf-8")


def restore(document: Document) -> None:
    """Gives the study file of a job what was sent with it. Any other is left as it is."""
    if (content := _sent_with(document)) is None:
        return
    plugins = plugins_from_json(content["plugins"], content["sources"])
    for name, plugin in plugins.items():
        # The files that it reads were not sent along, so it keeps its own path if it lists any, or if that is shared.
        is_copied = name in content["moved"] or not Path(plugin.path).exists()
        if ".py:" in name and not (plugin.code and plugin.code.reads) and is_copied:
            plugins[name] = replace(plugin, path=str(document.path((), name.rpartition(":")[0])))
    document.given |= plugins
    document.copy_of, document.lines = content["origin"], {tuple(key): line for key, line in content["lines"]}
    if content["functions_folder"]:
        document.functions_folder = document.path((), content["functions_folder"])


def study_file(document: Document) -> Path | None:
    """The file that the user wrote, also for a job's copy of it. None for a preset or a dict."""
    if (content := _sent_with(document)) is not None:
        return Path(content["study_file"]) if "study_file" in content else None
    file = document.folder / Path(document.origin).name
    return file.resolve() if document.text and file.is_file() else None


def _sent_with(document: Document) -> Any:
    is_job = Path(document.origin).stem == Path(_FILE).stem and (document.folder / _FILE).exists()
    return json.loads((document.folder / _FILE).read_bytes()) if is_job else None


def followed(reference: str, document: Document, key: Key, warn: references.Warn = log.warning) -> Plugin | None:
    """None for what the cluster must find by itself. A file may import a library that only the cluster has."""
    from study.planning.code.given import plugin_of  # here, as it imports torch

    try:
        plugin = plugin_of(reference, document, key, warn)
        return plugin if plugin.code or reference in document.given else None
    except InputError as error:
        if reference in document.given:
            raise document.error(key, str(error)) from None
    place, _, attribute = reference.rpartition(":")
    with contextlib.suppress(InputError):
        if place.endswith(".py"):
            found = imports.of_file(document.path(key, place), document.path(key, "."))
            return references.of_code(attribute, found.code, str(found.path), revisions.first(found.code))
    return None


def _texts(value: Any, key: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*key, name))
