"""Puts together the files of a pack, all but its tables."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

import pandas as pd

from study import redaction
from study.core.code import Code, file_hash
from study.core.errors import InputError
from study.core.plan import FORMAT, Plan
from study.core.records import Record, exception_line
from study.core.specification import Data
from study.data import readers
from study.data.built_in import downloads
from study.execution import provenance
from study.plugins import opened
from study.sharing import local_files, places
from study.sharing.anonymity import Identity
from study.sharing.archive import Content
from study.sharing.local_files import plain, require_present
from study.sharing.places import Places
from study.store import inputs
from study.store.store import Store

PLAN = "results/plans/000001.json"
_OF_THE_MACHINE = ("host", "node", "commit")
_LARGEST_TEXT = 2**20
_README = """# {name}

A study made with risksweep {version}. Install that version, and then the libraries that it ran on:

    pip install -r requirements.txt

This trains the winning settings again, and sets the results beside the packed ones:

    study reproduce THIS_FILE.zip{flags}
{notes}
| here | is |
| --- | --- |
| `{file}` | the study file. `study run` on it trains every setting |
| `tables/` | the results: `summary.csv` has each method, and `verdicts.csv` its comparison with the baseline |
| `results/` | the study's folder without weights, for `study select results` and `study report results` |
"""


@dataclass(frozen=True, kw_only=True)
class Contents:
    """`renamed` has the pack's text for each local path and reference. `identity` is None unless it is anonymous."""

    files: dict[str, Content]
    renamed: dict[str, str]
    identity: Identity | None

    def relabelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """A hyperparameter may be a path, and a note may quote one."""
        hide = self.identity.hidden if self.identity else str
        texts = table.select_dtypes(exclude=["number", "bool"])
        changed = texts.map(lambda each: self.renamed.get(each, each) if isinstance(each, str) else each)
        notes = {"note": changed["note"].fillna("").map(hide)} if "note" in changed else {}
        return table.assign(**{name: changed[name] for name in changed.columns} | notes)


def gather(
    store: Store, plan: Plan, selected: Mapping[str, set[int]], with_data: bool, allowed: Iterable[str] | None
) -> Contents:
    """`selected` has the selected epochs by training. `allowed` is None, or what an anonymous pack may still say."""
    study_file = _study_file(plan, store)
    data_files, roots = _data_files(plan, store) if with_data else ({}, {})
    where = _places(plan, study_file.parent, data_files)
    records = {training: store.records(training) for training in plan.goals}
    hosts = {str(each.environment.get("host", "")) for own in records.values() for each in own}
    paths = [*where.tops, where.folder, *filter(None, [store.files.folder]), *map(Path, plan.origin[-1:])]
    identity = None if allowed is None else Identity(paths, hosts, allowed)

    packed = places.relocated(plan, where, roots, identity.hidden_in_source if identity else str)
    packed = replace(packed, text=places.study_text(plan, where, study_file.name, keeps_comments=identity is None))
    text_name = str(where.of(study_file))
    files: dict[str, Content] = {
        "README.md": _readme(packed, text_name, with_data).encode(),
        "requirements.txt": _requirements(plan, [each for own in records.values() for each in own]).encode(),
        text_name: packed.text.encode(),
    }
    files |= (code := _code(packed))
    read = _read_files(plan, with_data) | data_files
    files |= {name: content for path, content in read.items() if (name := str(where.of(path))) not in code}
    files |= {"results/risksweep.json": json.dumps({"format": FORMAT}).encode(), PLAN: _plan(packed, identity)}
    for training, own in records.items():
        files |= _training(store, training, own, selected.get(training, set()) if with_data else set(), identity)
    return Contents(files=files, renamed=places.renamed(plan, where), identity=identity)


def _study_file(plan: Plan, store: Store) -> Path:
    """Where it was when the study ran. A dict or a preset had its paths relative to the working folder."""
    if plan.origin:
        return Path(plan.origin[-1])
    folders = [Path(str(data.path)) for data in local_files.data_of(plan) if data.plugin]
    folders += [Path(plugin.path).parent for _, plugin in local_files.plugins_of(plan) if plugin.files]
    return next(iter(folders), store.files.folder or Path("/study")) / "study.yaml"


def _data_files(plan: Plan, store: Store) -> tuple[dict[Path, Content], dict[str, Path]]:
    """The files of all data sets, and the folder of each built-in one that has any. Each is checked to be unchanged."""
    files: dict[Path, Content] = {}
    roots: dict[str, Path] = {}
    for data in local_files.data_of(plan):
        given = {path: _stored(path, store) for path in local_files.given_files(data)}
        files |= given
        if local_files.is_users_file(data):
            if all(content == path for path, content in given.items()):
                readers.find_again(data)
            continue
        found = local_files.opened_files(data, None) - given.keys()
        if data.plugin is None:
            candidates = [Path(data.path)] if data.path else [downloads.default_root(), downloads.DEBIAN_FASHION_MNIST]
            root = next((each for each in candidates if any(file.is_relative_to(each) for file in found)), None)
            found = {file for file in found if root and file.is_relative_to(root)}
            roots |= {data.name: root} if root else {}
        files |= {file: _without_secrets(file) for file in sorted(found)}
    return files, roots


def _stored(path: Path, store: Store) -> Content:
    """Arrays and DataFrames are in the study's folder, which may have moved or be in a bucket."""
    is_input = path.parts[-3:-2] == (inputs.FOLDER,) and not path.exists()
    return (is_input and store.files.read("/".join(path.parts[-3:]))) or require_present(path)


def _places(plan: Plan, folder: Path, data_files: Iterable[Path]) -> Places:
    """Code finds its neighbours by their positions, unless an argument names them, so those positions are kept."""
    named = [plain(text) for text in places.arguments_in(plan)]
    datasets = local_files.data_of(plan)
    given = {path: data for data in datasets for path in _given(data)}

    def unnamed(files: Iterable[Path], named: Iterable[Path]) -> list[Path]:
        return [file for file in files if not any(map(file.is_relative_to, named))]

    trees = []
    for _, plugin in local_files.plugins_of(plan):
        if code := plugin.files:
            read = unnamed(local_files.read_by(plugin).values(), named)
            trees.append(Path(os.path.commonpath([code.folder(plugin.path), *read])))
    has_function = any(data.plugin for data in datasets)
    cached = [downloads.default_root(), downloads.DEBIAN_FASHION_MNIST]
    by_functions = unnamed(data_files, [*named, *given, *cached, *trees]) if has_function else []
    where = Places(folder, [*by_functions, *filter(folder.is_relative_to, trees)])
    for path in given:
        if path.parts[-3:-2] == (inputs.FOLDER,) and path.parent.name in plan.text:
            where.put(path.parents[1], where.of(folder) / inputs.FOLDER)
    deepest_first = sorted([*given, *named], key=lambda path: -len(path.parts))
    own = sorted(deepest_first, key=lambda path: path not in given or str(path) != given[path].path)
    for top in (*sorted(trees), *(path.parent for path in own)):
        where.add(top)
    for root in (root for root in cached if any(file.is_relative_to(root) for file in data_files)):
        where.add(root)
    return where


def _given(data: Data) -> list[Path]:
    """The paths that the study file gives for it."""
    return [*([Path(data.path)] if data.path and data.plugin is None else []), *local_files.companions(data)]


def _code(packed: Plan) -> dict[str, Content]:
    files: dict[str, Content] = {}
    for code, entry in ((each.code, each.path) for _, each in local_files.plugins_of(packed) if each.code):
        for name, source in code.files.items():
            path = (code.folder(entry) / name).relative_to(places.ROOT).as_posix()
            _refuse_secret(path, source)
            files[path] = source.encode()
    return files


def _read_files(plan: Plan, with_data: bool) -> dict[Path, Content]:
    """The files that plugins read, such as their settings. Those of a data function are data."""
    of_data = {name for data in local_files.data_of(plan) for name in data.plugins}
    data_files = {path for data in local_files.data_of(plan) for path in _given(data)}
    files = {}
    for reference, plugin in local_files.plugins_of(plan):
        if plugin.module == "__main__":
            cure = "give the function itself in place of its name, and run the study again"
            raise InputError(f"the source of {reference} was not stored, so it cannot be packed: {cure}")
        for name, path in local_files.read_by(plugin).items():
            if plugin.code and (with_data or (reference not in of_data and path not in data_files)):
                _check_read(reference, plugin.code, name, path)
                files[path] = _without_secrets(path)
    return files


def _check_read(reference: str, code: Code, name: str, path: Path) -> None:
    if (code.reads | code.counted)[name] not in (file_hash(require_present(path)), opened.content_of(path)):
        raise InputError(f"{path}, which {reference} reads, has changed: run the study file again")
    spelled = re.compile(f"""['"]({re.escape(str(path))}|{re.escape(str(path.parent))}/?)['"]""")
    if any(map(spelled.search, code.files.values())):
        cure = "find it from __file__, or make it an argument, and run the study file again"
        raise InputError(f"{reference} reads {path} by that path, which another machine will not have: {cure}")


def _without_secrets(file: Path) -> Content:
    if (settings := opened.settings_in(file)) is not None:
        return settings.encode()
    if file.stat().st_size < _LARGEST_TEXT and b"\0" not in (content := file.read_bytes()):
        _refuse_secret(str(file), content.decode(errors="replace"))
    return file


def _refuse_secret(name: str, text: str) -> None:
    if line := redaction.line_with_secret(text):
        cure = "read it from an environment variable instead, and run the study file again"
        raise InputError(f"{name}, line {line}, holds a password or a key, which would be in the pack: {cure}")


def _plan(packed: Plan, identity: Identity | None) -> bytes:
    stored = packed.to_json()
    if identity:  # a remark on the data may name its file
        remarks = {text for trial in packed.trials for text in trial.specification.data.remarks}
        remarks |= {text for setting in packed.settings for text in setting.specification.data.remarks}
        hidden = {text: identity.hidden(text) for text in remarks}
        stored["settings"] = places.with_texts(stored["settings"], lambda text: hidden.get(text, text))
    return json.dumps(stored, allow_nan=False, indent=1, ensure_ascii=False).encode()


def _training(
    store: Store, training: str, records: Iterable[Record], epochs: set[int], identity: Identity | None
) -> dict[str, Content]:
    """Its records, and its results on each example at these `epochs`."""
    found: dict[str, Content] = {}
    for record in records:
        wanted = (each for each in record.outputs if each.epoch in epochs)
        found |= {each.file: content for each in wanted if (content := store.tensors(training, each))}
        outputs = tuple(each for each in record.outputs if each.file in found)
        record = replace(record, checkpoints=(), weights=(), outputs=outputs)
        if identity:
            facts = {name: value for name, value in record.environment.items() if name not in _OF_THE_MACHINE}
            error = record.error and identity.hidden(exception_line(record.error))
            record = replace(record, environment=facts, error=error)
        record = replace(record, error=record.error and redaction.redacted(record.error))
        found[f"{record.attempt}.json"] = json.dumps(record.to_json(), allow_nan=False).encode()
    for name in store.files.listing(f"trainings/{training}") if epochs else ():
        if re.fullmatch(r"\d+\.[0-9a-f]+\.\w+\.json", name):  # a user's metric, measured on those results
            found[name] = store.files.read(f"trainings/{training}/{name}") or b""
    return {f"results/trainings/{training}/{name}": content for name, content in found.items()}


def _requirements(plan: Plan, records: Iterable[Record]) -> str:
    """The versions that trained the study, where a record has them, and else those that are installed here."""
    needs = (each for each in metadata.requires("risksweep") or () if "extra ==" not in each)
    versions = {name: metadata.version(name) for name in (re.split(r"[^\w.-]", each)[0] for each in needs)}
    here = provenance.libraries(plugin for _, plugin in local_files.plugins_of(plan))
    python = ""
    for facts in [here, *(each.environment for each in sorted(records, key=lambda record: record.started))]:
        versions |= {name: facts[name] for name in ("torch", "numpy") if name in facts}
        versions |= {name.lower(): v for name, v in re.findall(r"(\S+)==(\S+)", facts.get("libraries", ""))}
        python = facts.get("python", python)
    # A local part, such as +cu130, is on no public index.
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in sorted(versions.items())]
    return "\n".join([f"# For risksweep {metadata.version('risksweep')} on Python {python}", *pins, ""])


def _readme(packed: Plan, file: str, with_data: bool) -> str:
    has_code = bool(local_files.plugins_of(packed))
    needs_data = not with_data and any(
        each.plugin or local_files.is_users_file(each) for each in local_files.data_of(packed)
    )
    notes = [
        "`--trust-code` runs the study's own code, which can do all that you can. Read its `.py` files first."
        * has_code,
        "The data is not in this pack. `--data` says where your copy is." * needs_data,
    ]
    return _README.format(
        name=packed.name,
        version=metadata.version("risksweep"),
        flags=" --trust-code" * has_code + " --data PATH" * needs_data,
        notes="".join(f"\n{note}\n" for note in notes if note),
        file=file,
    )
