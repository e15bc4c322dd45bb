"""Opens a pack that someone sent: its plan, its results, and its data on this machine."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from study.core.errors import InputError, NewerVersion
from study.core.plan import Plan
from study.core.specification import Data
from study.sharing import contents, local_files, places
from study.sharing.archive import Archive
from study.store import migrations
from study.store.files import DAMAGED


def plan_in(archive: Archive, folder: Path) -> Plan:
    """With the paths that it has once it is unpacked into `folder`. None of them may lead out of there."""
    try:
        plan = migrations.plan(places.unpacked(archive.read(contents.PLAN), folder))
        paths = list(_paths(plan))
    except NewerVersion as error:
        raise NewerVersion(f"{archive.path}: {error}") from None
    except InputError:
        raise
    except DAMAGED:
        raise archive.damaged("its plan cannot be read") from None
    for path in paths:
        if not local_files.plain(path).is_relative_to(folder):
            raise archive.outside(path)
    return plan


def with_data_at(plan: Plan, given: Path | None) -> Plan:
    """`given` is the receiver's own copy of the data: one data set, or a folder that holds each under its name."""
    own = {each.path for each in local_files.data_of(plan) if each.path}
    if given is not None and not given.exists():
        raise InputError(f"{given} does not exist: give --data the place of the study's data")

    def placed(data: Data) -> Data:
        name = Path(data.path or "").name
        if given is not None and (data.path or not own):
            inside = given / name
            is_inside = data.plugin is None and name and inside.exists()
            return replace(data, path=str(inside if is_inside else given))
        if local_files.is_users_file(data) and not Path(str(data.path)).exists():
            raise InputError(f"the pack was made without its data: say with --data where your copy of {name} is")
        return data

    settings = {
        each: replace(each, specification=each.specification.on(placed(each.specification.data)))
        for each in plan.settings
    }
    return plan.only(
        replace(trial, setting=settings[trial.setting], data=trial.data and placed(trial.data)) for trial in plan.trials
    )


def _paths(plan: Plan) -> Iterator[Path]:
    for data in local_files.data_of(plan):
        yield from [*([Path(data.path)] if data.path else []), *local_files.companions(data)]
    for _, plugin in local_files.plugins_of(plan):
        if code := plugin.files:
            yield from (Path(code.folder(plugin.path), name) for name in (*code.files, *code.reads, *code.counted))
