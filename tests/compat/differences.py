"""Compares what two versions gave."""

import ast
import reprlib


def differences(release, now, path=()):
    """Yields a line for each thing that the release has, and that is gone or changed. Additions are allowed."""
    if isinstance(release, dict) and isinstance(now, dict):
        for key, value in release.items():
            if key in now:
                yield from differences(value, now[key], (*path, key))
            else:
                yield f"{' > '.join((*path, key))} is gone"
    elif path[-1:] == ("(order)",):
        if [column for column in now if column in release] != release:
            yield f"{' > '.join(path)} was {release} and is {now}"
    elif path[-1:] == ("note",) and len(release) == len(now):  # a note may say more than it did
        notes = zip(map(ast.literal_eval, release), map(ast.literal_eval, now), strict=True)
        yield from (f"the note {old!r} is now {new!r}" for old, new in notes if old and old not in (new or ""))
    elif release != now:
        if isinstance(release, list) and isinstance(now, list) and len(release) == len(now):
            release, now = next(pair for pair in zip(release, now, strict=True) if pair[0] != pair[1])
        yield f"{' > '.join(path)} was {reprlib.repr(release)} and is {reprlib.repr(now)}"
