"""The layout of a store: its marker, its plans, and a folder for each training."""

import contextlib
import json
import logging
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from study.core.errors import InputError, StoreError
from study.core.plan import FORMAT, Plan
from study.core.records import Record, Saved
from study.store import migrations, plans
from study.store.files import DAMAGED, Files, Stamp

_MARKER = "risksweep.json"
# Only files with these names are read or deleted. Any other is a user's.
_TRAINING = re.compile(r"[0-9a-f]{16,20}")
_ATTEMPT = r"[0-9]{6}-[0-9a-f]{8}"
_DRIVER = re.compile(r"driver-[0-9a-f]{16}\.json")
_RECORD = re.compile(rf"{_ATTEMPT}\.json")
_CHECKPOINT = re.compile(rf"({_ATTEMPT})\.([0-9]+)\.(?:checkpoint|weights)\.safetensors(\.[0-9a-f]{{8}}\.partial)?")
log = logging.getLogger(__name__)


class Store:
    """The constructor writes nothing. `create` makes the store."""

    def __init__(self, location: str | os.PathLike[str], retry_while: Callable[[], bool] = lambda: False) -> None:
        self.files = Files(location, retry_while)
        self.location = self.files.location
        self._is_upgraded = False

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Self:
        store = cls(location)
        if not store.exists():
            raise InputError(
                f"{store.location} holds no study: give the folder that 'study run' wrote, such as studies/NAME"
            )
        return store

    def exists(self) -> bool:
        """Whether there is a store here. One of a newer format is refused."""
        folder = self.files.folder
        try:
            if folder is not None and folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file: give the study's folder, such as studies/NAME")
            marker = self.files.read_json(_MARKER)
            if marker is not None and marker["format"] > FORMAT:
                raise InputError(
                    f"{self.location} has store format {marker['format']}, and this version of risksweep reads "
                    f"formats up to {FORMAT}: upgrade risksweep"
                )
        except InputError:
            raise
        except (StoreError, OSError) as error:
            raise InputError(str(error)) from None
        except DAMAGED:
            cure = f'if this is a study of yours, make it hold {{"format": {FORMAT}}}'
            raise InputError(f"{self.location}/{_MARKER} is damaged: {cure}") from None
        return marker is not None

    def create(self) -> None:
        if self.exists():
            return
        try:
            self.files.write_json(_MARKER, {"format": FORMAT})
        except StoreError as error:
            raise InputError(f"{error}. Choose another folder with --dir") from None

    @contextlib.contextmanager
    def created(self) -> Iterator[None]:
        """Makes the store for a launch. If the launch fails before it has saved a plan, what was made is removed."""
        is_new = not self.exists()
        with self.files.removing_new_folders("leases"):
            self.create()
            try:
                yield
            except BaseException:
                with contextlib.suppress(StoreError):
                    # A lease is that of another launch, which began at the same moment.
                    leased = any(_DRIVER.fullmatch(name) for name in self.files.listing("leases")) if is_new else True
                    if not leased and plans.latest(self.files) is None:
                        self.files.delete(_MARKER)
                raise

    def upgrade(self) -> None:
        """Raises the format's number, so that an earlier release refuses the store and misreads nothing."""
        if self._is_upgraded:
            return
        earlier = self.files.read_json(_MARKER)
        if earlier is None or earlier["format"] < FORMAT:
            self.files.write_json(_MARKER, {"format": FORMAT})
            if earlier is not None:
                log.info("%s now has store format %d, which earlier releases do not open", self.location, FORMAT)
        self._is_upgraded = True

    def save_plan(self, plan: Plan) -> None:
        """Makes `plan` the latest. Earlier ones are kept, so that their trials can still be rerun."""
        content = _encoded(plan.without_secrets())
        if plans.latest(self.files) != content:
            self.upgrade()
            plans.add(self.files, content)

    def extend_plan(self, plan: Plan) -> None:
        """Replaces the latest plan with one that has all its trials and more, so that rounds do not pile up copies."""
        plans.replace_latest(self.files, _encoded(plan.without_secrets()))

    def plans(self) -> Iterator[Plan]:
        """The latest first."""
        return plans.read(self.files)

    def plan(self) -> Plan:
        for plan in self.plans():
            return plan
        raise InputError(f"{self.location} holds no plan yet: start the study with 'study run'")

    def training_files(self) -> dict[str, Stamp]:
        """The files in the trainings' folders, as `TRAINING/NAME`."""
        listed = self.files.listing("trainings", subfolders=_TRAINING.fullmatch)
        return {path: stamp for path, stamp in listed.items() if "/" in path}

    def trainings(self) -> set[str]:
        """Every training that has a file here, whichever plan it belongs to."""
        return {path.partition("/")[0] for path in self.training_files()}

    def record_stamps(self) -> dict[str, dict[str, Stamp]]:
        """By training, the name and stamp of each record, oldest first."""
        stamps: dict[str, dict[str, Stamp]] = {}
        for path, stamp in self.training_files().items():
            training, _, name = path.partition("/")
            if _RECORD.fullmatch(name):
                stamps.setdefault(training, {})[name] = stamp
        return stamps

    def records(self, training: str) -> list[Record]:
        """A training's attempts, oldest first."""
        names = filter(_RECORD.fullmatch, self.files.listing(f"trainings/{training}"))
        return [record for name in names if (record := self.record(training, name))]

    def record(self, training: str, name: str) -> Record | None:
        """None if it is missing or damaged, as by a power cut. Its work is then done again."""
        try:
            stored = self.files.read_json(f"trainings/{training}/{name}")
            return None if stored is None else migrations.record(stored)
        except DAMAGED:
            log.warning("%s/trainings/%s/%s is damaged, and is skipped", self.location, training, name)
            return None

    def save_record(self, training: str, record: Record) -> None:
        self.upgrade()
        self.files.write_json(f"trainings/{training}/{record.attempt}.json", record.to_json())

    def save_tensors(self, training: str, attempt: str, epoch: int, kind: str, content: bytes) -> Saved:
        self.upgrade()
        name = f"{attempt}.{epoch}.{kind}.safetensors"
        self.files.write(f"trainings/{training}/{name}", content)
        return Saved(file=name, epoch=epoch, checksum=zlib.crc32(content))

    def tensors(self, training: str, saved: Saved) -> bytes | None:
        """None if the file is gone, or is not what was written."""
        content = self.files.read(f"trainings/{training}/{saved.file}")
        if content is not None and zlib.crc32(content) != saved.checksum:
            log.warning("%s/trainings/%s/%s is damaged, and is skipped", self.location, training, saved.file)
            return None
        return content

    def drop(self, training: str, saved: Saved) -> None:
        with contextlib.suppress(StoreError):
            self.files.delete(f"trainings/{training}/{saved.file}")

    def drop_checkpoints(self, training: str, up_to: tuple[str, int] | None = None, keep: Sequence[Saved] = ()) -> int:
        """Deletes checkpoints and weights, and returns the bytes freed. `up_to` is the latest attempt and epoch to go.

        So a worker that was presumed dead cannot delete a later attempt's files, nor a short run a longer run's.
        """
        freed, kept = 0, {saved.file for saved in keep}
        for name, (_, size) in self.files.listing(f"trainings/{training}").items():
            found = _CHECKPOINT.fullmatch(name)
            if found and name not in kept and (up_to is None or (found[1] <= up_to[0] and int(found[2]) <= up_to[1])):
                with contextlib.suppress(StoreError):
                    self.files.delete(f"trainings/{training}/{name}")
                    freed += size
        return freed


def _encoded(plan: Plan) -> bytes:
    return json.dumps(plan.to_json(), allow_nan=False, indent=1).encode()


def next_attempt(records: Sequence[Record]) -> str:
    """A name that sorts after every earlier attempt's, and that two workers cannot both pick."""
    number = int(records[-1].attempt.partition("-")[0]) + 1 if records else 1
    return f"{number:06}-{uuid.uuid4().hex[:8]}"
