"""What a new study starts from: a study file, a plugin, and the schema that gives editors completion."""

import inspect
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

from study.core import metrics
from study.core.errors import InputError

_STARTER = ("study.yaml", "mine.py")
_SCHEMA = "study.schema.json"


def schema() -> dict[str, Any]:
    """The study file's JSON Schema."""
    import criteria
    from criteria.extras import OF_THE_DATA
    from search_spaces.schema.editors import json_schema

    kinds = {name: criteria.lookup(name) for name in criteria.names()}
    described = {
        name: (
            inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0],
            [parameter for parameter in inspect.signature(kind).parameters if parameter not in OF_THE_DATA],
        )
        for name, kind in kinds.items()
    }
    return json_schema(described, list(metrics.on_request()))


def init(folder: str | os.PathLike[str] = ".") -> list[Path]:
    """Writes the three files and returns their paths. If any of them is there already, nothing is written."""
    paths = [Path(folder).expanduser() / name for name in (*_STARTER, _SCHEMA)]
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        raise InputError(f"this would overwrite {', '.join(taken)}: name another folder, as in 'study init second'")
    texts = [(resources.files("study.api") / "starter" / name).read_text(encoding="utf-8") for name in _STARTER]
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, [*texts, json.dumps(schema(), indent=1) + "\n"], strict=True):
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written ({error.strerror}): name another folder") from None
    return paths
