"""The plugin behind a reference of a study, whether that names a file, a module or an object in memory."""

import sys

from search_spaces.document import Document, Key
from study.core.errors import InputError
from study.core.specification import Plugin
from study.plugins import capture, patches, references


def plugin_of(reference: str, document: Document, key: Key, warn: references.Warn) -> Plugin:
    given, folder = document.given.get(reference), document.path(key, ".")
    if isinstance(given, Plugin):
        return given
    place, _, name = reference.rpartition(":")
    now = getattr(sys.modules["__main__"], name, None)
    # A data function that is named in this way is called as it is, with whatever objects it uses.
    if given is None and place == "__main__" and not any("dataset" in str(part).split(".") for part in key):
        if now is None:
            raise InputError(f"{name} is not defined in this interpreter: run its cell, or write ./file.py:{name}")
        given = now
    if given is None or not place.startswith("__main__"):
        plugin = references.bind(reference, folder, warn)
    else:
        plugin = capture.plugin(given, name, folder, warn)
        if capture.is_outdated(given, now) and not any(now is each for each in document.given.values()):
            raise InputError(
                f"{name} was defined again, and the study still holds the earlier one. To train the new one, make the "
                f"study's dict again. To train the earlier one, first run: del {name}"
            )
    for variable, file in list(patches.changed(plugin).items() if plugin.code else ())[:1]:
        difference = f"{variable} has another value in this process than in {file}"
        if given is not None:  # an object stands for what it does here, and a reference for what its file says
            raise InputError(
                f"{difference}, and a study runs on the file. If you mean this process's value, write it into the "
                f"file. If you mean the file's, call importlib.reload({variable.rpartition('.')[0]})"
            )
        warn(f"{difference}. The study uses the file's")
    return plugin
