"""Writes a report's files. It replaces and deletes only files that are in an earlier report's manifest."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from study.core.errors import InputError, StudyError
from study.store.files import Linked, link_on_the_way

_MANIFEST = ".risksweep-report.json"


def check(folder: Path, names: Iterable[str]) -> None:
    """Refuses a folder in which writing these files would overwrite a file that no report wrote, or follow a link."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: give --out a folder for the report")
    earlier = listed(folder)
    for name in names:
        if link := _link(folder, name):
            raise Linked.at(link, "remove it, or give --out another folder")
        if name not in earlier and (folder / name).exists():
            raise InputError(f"{folder / name} was not written by a report: move it, or give --out another folder")


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    check(folder, files)
    earlier = listed(folder)
    try:
        # Written first, so that the next report may replace the files of one that was interrupted.
        _write_manifest(folder, earlier | set(files))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _write_anew(folder / name, content)
        for name in earlier - set(files):
            (folder / name).unlink(missing_ok=True)
            if (parent := (folder / name).parent).is_dir() and not any(parent.iterdir()):
                parent.rmdir()
        _write_manifest(folder, files)
    except OSError as error:
        cure = "give --out another folder"
        raise StudyError(f"cannot write {error.filename or folder}: {error.strerror}. Fix that, or {cure}") from error


def _write_manifest(folder: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{_MANIFEST}.partial"
    _write_anew(partial, json.dumps({"files": sorted(names)}, indent=1).encode())
    partial.replace(folder / _MANIFEST)


def _write_anew(path: Path, content: bytes) -> None:
    """The old file may be a link, or have a second name elsewhere."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def _link(folder: Path, name: str) -> Path | None:
    return link_on_the_way(folder.parent, f"{folder.name}/{name}")


def listed(folder: Path) -> set[str]:
    """The manifest's files. Someone else may have written it, so links and paths outside the folder are ignored."""
    try:
        names = json.loads((folder / _MANIFEST).read_bytes())["files"]
        plain = (name for name in names if not _link(folder, name))
        return {name for name in plain if folder.resolve() in (folder / name).resolve().parents}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
