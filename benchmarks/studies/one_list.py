"""Runs the trials of a finished search again in a new folder, all known from the start.

    python -m benchmarks.studies.one_list FINISHED run FILE --dir NEW

No study file can list them, as only the winners have the fresh seeds. So this is `study run` with its plan replaced.
"""

import sys
from dataclasses import replace
from typing import Any

from study.api import launch
from study.cli import main
from study.store.store import Store
from study.store.watcher import Watcher


def use_plan_of(finished: str) -> None:
    prepare, plan = launch.prepare, replace(Store.open(finished).plan(), search=None)

    def with_whole_plan(*arguments: Any) -> tuple[Any, Watcher]:
        prepared, watcher = prepare(*arguments)
        watcher.follow(plan)
        return replace(prepared, plan=plan, stages=None), watcher

    launch.prepare = with_whole_plan


if __name__ == "__main__":
    use_plan_of(sys.argv.pop(1))
    main()
