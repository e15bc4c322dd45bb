"""Makes the files that a plugin is seen to open count in its revision, as its own code does.

Some are opened only in the trial step, after the trials have their identities. The study is then planned once more.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from study.checks import preflight
from study.core.code import WRITTEN, Code
from study.core.errors import InputError
from study.core.plan import Goal, Trial
from study.core.specification import Plugin, Specification
from study.data.examples import Examples
from study.planning.code import named_files
from study.plugins import imports, opened, revisions

_MOST_REPEATS = 2  # a plugin may open other files each time. A worker then refuses those


class SeenFiles:
    """For the planning of one study."""

    def __init__(self) -> None:
        opened.start_anew()
        self._repeats = 0

    def attached(self, plugin: Plugin, stored: Mapping[str, str], is_data: bool) -> Plugin:
        """`stored` are the files that the store has for the same source. Data counts only by what is returned."""
        if plugin.code is None:
            return plugin
        for file in () if is_data else named_files.find(plugin.code, plugin.path, plugin.attribute):
            opened.note(plugin.code, plugin.path, file)
        code = replace(plugin.code, seen={} if is_data else _hashes(plugin.code, plugin.path, stored))
        revision = revisions.meaning(code) if code.counted else plugin.revision
        return replace(plugin, code=code, code_key=code.key, revision=revision)

    def note_arguments(self, plugin: Plugin, arguments: Mapping[str, Any], folder: Path) -> None:
        """Python does not see what compiled code opens, so such a file counts if an argument names it."""
        names = [each for each in arguments.values() if isinstance(each, str) and each.endswith(named_files.ENDINGS)]
        for file in (place / name for name in names for place in (folder, Path(plugin.path).parent)):
            if plugin.code is not None:
                opened.note(plugin.code, plugin.path, Path(os.path.normpath(file)))

    def found_more(self, trials: Sequence[Trial], goal: Goal, examples: Mapping[str, Examples]) -> bool:
        """Whether a plugin has opened a file that its revision lacks. Call it after each method's trial step."""
        plugins, tried = dict(goal.plugins), set[str]()
        methods = set[tuple[str, str]]()
        for trial in {trial.setting: trial for trial in trials}.values():
            plugins |= (own := trial.specification.trained_plugins)
            method, choice = (trial.setting.task, trial.setting.method), _choice(trial.specification, own)
            if own and method in methods and choice not in tried:
                with contextlib.suppress(InputError):  # that setting alone will fail
                    preflight.try_step(trial.specification, trial.seed, examples[trial.specification.data.key], goal)
            methods.add(method)
            tried.add(choice)
        self._repeats += 1
        codes = [(plugin.code, plugin.path) for plugin in plugins.values() if plugin.code]
        return self._repeats <= _MOST_REPEATS and any(_hashes(code, path, {}) != code.seen for code, path in codes)


def _choice(specification: Specification, plugins: Mapping[str, Plugin]) -> str:
    """The arguments that may choose a file: texts, and whole numbers too once a plugin is known to open any."""
    opens = any(plugin.code and opened.files(plugin.code, plugin.path) for plugin in plugins.values())
    kinds = (str, bool, int) if opens else (str, bool)
    parts = (specification.model, specification.criterion, specification.loss, specification.trainer)
    named = [[part.name, *part.parameters.values()] for part in parts if part and part.name in plugins]
    return json.dumps([each for values in named for each in values if isinstance(each, kinds)])


def _hashes(code: Code, path: str, stored: Mapping[str, str]) -> dict[str, str]:
    if opened.is_exempt(code):
        return {}
    root = Path(code.folder(path))
    earlier = {
        Path(os.path.normpath(root / name)): each == WRITTEN for name, each in {**(code.seen or {}), **stored}.items()
    }
    now = opened.files(code, path)
    found = dict.fromkeys((each for file in now if not now[file] for each in (file, *_behind(file))), False)
    found |= earlier | {file: True for file in now if now[file]}
    known = {(root / name).resolve() for name in (*code.files, *code.reads)}
    hashes = {
        Path(os.path.relpath(file, root)).as_posix(): WRITTEN if is_written else opened.content_of(file)
        for file, is_written in sorted(found.items())
        if os.path.isfile(file) and os.access(file, os.R_OK) and file.resolve() not in known  # noqa: PTH113 (never raises)
    }
    return {name: content for name, content in hashes.items() if content is not None}


def _behind(file: Path) -> Iterator[Path]:
    """What a file leads to: a module's own imports, and the weights beside a pretrained model's configuration."""
    if file.name == "config.json":
        yield from file.parent.glob("*.safetensors")
    if file.suffix == ".parquet":  # which may be a folder of parts
        yield from file.rglob("*.parquet")
    if file.suffix == ".py":
        with contextlib.suppress(InputError):
            code = imports.of_file(file, file.parent).code
            yield from (
                Path(os.path.normpath(code.folder(str(file)) / name))
                for name in (*code.files, *code.reads, *code.counted)
            )
