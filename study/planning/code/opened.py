"""To be deleted, once the planner calls `seen.py`."""

from study.core.specification import Plugin


def warning(plugin: Plugin) -> str | None:
    return None
