"""Notices the user's files that a plugin opens, or imports by a computed name, since no import statement leads to them.

While a study is planned they are noted, and then count as its code does. In a worker any other is refused.
"""

import contextlib
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import machinery
from importlib.util import find_spec, source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from study import redaction
from study.core.code import WRITTEN, Code, file_hash, text_hash
from study.core.errors import InputError
from study.core.specification import Plugin
from study.plugins import importer, installed

# Data has a fingerprint of its own. The others read source to show or to compile it, or what is installed.
_OTHER_READERS = (
    *("study.data.", "torch.utils.data.", "study.core.code", __name__),
    *("linecache", "importlib.metadata", "torch._inductor", "torch._dynamo", "triton"),
)
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/System", "/Library", sys.prefix, sys.base_prefix)
_CACHES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")
_LOGINS = (".netrc", ".pgpass", ".ssh", ".aws")
_CONNECTED = "sqlite3.connect"
_NO_FILES = re.compile(rf"^{importer.READS}\b.*= *(\[ *\]|\( *\))", re.MULTILINE)

_ours = [Path(__file__).parents[2] / package for package in installed.OURS]

# Each by the plugin's package.
_read: defaultdict[str, set[Path]] = defaultdict(set)
_written: defaultdict[str, set[Path]] = defaultdict(set)
_counted: dict[str, dict[Path, str]] = {}  # in a worker, the files that it may read, with their hashes

_times: dict[Path, int] = {}  # when each file was last changed before a plugin first read it
_unseen: dict[Path, int] = {}  # the same for those that compiled code opens. Only their times show that it writes them


@functools.cache
def watch() -> None:
    """From now on. Python cannot remove such a hook."""
    # On a cluster, Ray puts each of our packages in a folder of its own.
    specs = filter(None, map(find_spec, installed.OURS))
    _ours.extend(Path(spec.origin).parent for spec in specs if spec.origin and spec.parent)
    sys.addaudithook(_notice)


def start_anew() -> None:
    """Plugins that have read a file in this process are run again, since they may hold what it said then."""
    changed = {str(file) for file, time in _times.items() if _time(file) != time}
    for name in changed:
        del _times[Path(name)]
    for name, module in list(sys.modules.items()) if changed else ():
        if getattr(module, "__dict__", {}).get("__file__") in changed:
            del sys.modules[name]
    for package in _read:
        importer.forget(package)
    _read.clear()
    _written.clear()
    _unseen.clear()


def note(code: Code, path: str, file: Path) -> None:
    """For a file that compiled code may open."""
    _read[importer.package_name(code, path)].add(file)
    _unseen.setdefault(file, _time(file))


def files(code: Code, path: str) -> dict[Path, bool]:
    """Those that the plugin at `path` has opened, and whether it has written each."""
    package = importer.package_name(code, path)
    written = _written[package] | {file for file, time in _unseen.items() if _time(file) != time}
    return {file: file in written for file in (*_read.get(package, ()), *_written[package])}


def content_of(file: Path) -> str | None:
    """A hash of what counts in it. In a `.env` that is all but the secrets, and None if it has nothing else."""
    if (kept := settings_in(file)) is None:
        return file_hash(file)
    return text_hash(kept) if kept else None


def settings_in(file: Path) -> str | None:
    """The lines of a `.env` without its secrets. None for any other file."""
    if not file.name.startswith(".env"):
        return None
    lines = (line.strip().partition("=") for line in file.read_text("utf-8", "replace").splitlines())
    values = [(name.strip(), value.split(" #")[0].strip("'\" ")) for name, _, value in lines if name[:1] not in "#"]
    return "\n".join(f"{name}={redaction.redacted_values(v)}" for name, v in values if not redaction.is_hidden(name, v))


def is_exempt(code: Code) -> bool:
    """Whether it says that no result depends on a file."""
    return any(map(_NO_FILES.search, code.files.values()))


def require_same(code: Code, path: str) -> None:
    """Refuses a file that differs from the planned one. An exported model may do without some that training opened."""
    is_training = importer.package_name(code, path) in _counted
    for name, content in (code.counted | code.reads).items():
        file = Path(os.path.normpath(code.folder(path) / name))
        is_module = name.endswith(tuple(machinery.all_suffixes()))  # a node may have installed it elsewhere
        is_needed = name in code.reads or (is_training and not is_module)
        if (content not in (file_hash(file), content_of(file))) if file.is_file() else is_needed:
            raise InputError(_differs(path, file))


@contextlib.contextmanager
def only_counted(plugins: Iterable[Plugin]) -> Iterator[None]:
    """For training. A plugin fails if it opens a file that is not in its revision, or that has changed since."""
    for plugin in plugins:
        if (code := plugin.code) is not None and code.seen is not None and not is_exempt(code):
            watch()
            root, known = code.folder(plugin.path), dict.fromkeys(code.files, WRITTEN) | code.seen | code.reads
            allowed = _counted.setdefault(importer.package_name(code, plugin.path), {})
            allowed |= {Path(root, name).resolve(): content for name, content in known.items()}
    try:
        yield
    finally:
        _counted.clear()


def _notice(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", _CONNECTED, importer.IMPORTED) or isinstance(arguments[0], int):
        return
    frames = list(_callers(sys._getframe().f_back))
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    depth = next((depth for depth, name in enumerate(modules) if name.startswith(importer.PREFIX)), None)
    if depth is None or any(name.startswith(_OTHER_READERS) for name in modules):
        return
    package = modules[depth].partition(".")[0]
    try:
        name = os.fsdecode(arguments[0])
        is_address = event == _CONNECTED and name.startswith("file:")
        name = os.path.abspath(unquote(urlsplit(name).path) if is_address else name)  # noqa: PTH100 (it drops `..`)
        file = Path(source_from_cache(name) if name.endswith(".pyc") else name)
    except (OSError, TypeError, ValueError):  # which would otherwise come out of the user's `open`
        return
    if not is_own(file, importer.root(package)):
        return
    if (event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)) or (event == _CONNECTED and not _time(file)):
        _written[package].add(Path(name))
    elif package not in _counted:
        _read[package].add(file)
        (_unseen if event == _CONNECTED else _times).setdefault(file, _time(file))
    # A library may import a module here that it had imported already where the study was planned.
    elif file not in _written[package] and not any(each.f_code.co_name == "_find_and_load" for each in frames[:depth]):
        _refuse_uncounted(file, _counted[package], frames[depth].f_code.co_filename)


def _refuse_uncounted(file: Path, allowed: dict[Path, str], reader: str) -> None:
    """Not with an OSError, after which a plugin may go on without the file."""
    if not os.path.isfile(file) or (content := allowed.get(file.resolve())) == WRITTEN:  # noqa: PTH113 (never raises)
        return
    if content in (content_of(file), file_hash(file)):
        return
    if content is None:
        example = os.path.relpath(file, Path(reader).parent)
        raise RuntimeError(
            f"{reader} reads {file}, which it did not when the study was planned, so an edit there would go unseen. "
            f'Write {importer.READS} = ["{example}"] in it, or {importer.READS} = [] if no result depends on a file'
        )
    raise RuntimeError(_differs(reader, file))


def _differs(reader: str, file: Path) -> str:
    return (
        f"{reader} reads {file}, which is missing here or is not what the study was planned with. Such a file is not "
        "stored or sent: put it at that path on every node. After an edit, run the study file again"
    )


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _time(file: Path) -> int:
    try:
        return file.stat().st_mtime_ns
    except (OSError, ValueError):
        return 0


def is_own(file: Path, root: Path) -> bool:
    """Not a library's, the system's, a program's settings in the home folder, a login, or a download in a cache."""
    is_beside = file.is_relative_to(root)
    parts = file.relative_to(root).parts if is_beside else file.parts
    if any(part == "__pycache__" or part.endswith(("-packages", ".dist-info", ".egg-info")) for part in parts):
        return False
    shared = next((each for each in (root, *root.parents) if file.is_relative_to(each)), Path(file.anchor))
    is_project = not Path(os.path.expanduser("~")).is_relative_to(shared)  # noqa: PTH111 (never raises)
    hidden = [part for part in file.relative_to(shared).parts if part.startswith(".")]
    skipped = (".git", ".cache", *_LOGINS) if is_project else (".",)
    if any(part.startswith(skipped) for part in hidden) or redaction.has_secret_name(hidden):
        return False
    others: list[str | Path] = [*_ours, *filter(None, map(os.environ.get, _CACHES)), *_SYSTEM]
    return not any(file.is_relative_to(each) and not (is_beside and root.is_relative_to(each)) for each in others)
