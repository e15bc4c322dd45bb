"""Collects all that is wrong with a table's columns, so that one refusal can list it, with the keys that cure it."""

from collections.abc import Mapping
from pathlib import Path

from criteria.tables import normalize_heading
from study.core.errors import InputError
from study.data.options import ReadOptions
from study.data.study_lines import either, list_line, mapping_line

_MOST_LISTED = 60


class Problems:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, self._options = path, options
        self._errors: list[str] = []
        self._columns: dict[str, str] = {}  # by name, the key that it should be listed under
        self._lines: dict[str, str] = {}  # the other keys to set
        self._relabel = dict(options.relabel)
        self._spellings: dict[str, dict[str, str]] = {}  # by column, the words that may stand for others

    def error(self, message: str, *, ignore: str = "", categorical: str = "", numeric: str = "") -> None:
        """The keyword names the key that cures it, and its value is the column to list there."""
        if message not in self._errors:  # The splits of one file can have the same problem.
            self._errors.append(message)
        for key, name in {"ignore": ignore, "categorical": categorical, "numeric": numeric}.items():
            if name and self._columns.get(name) != "ignore":
                self._columns[name] = key

    @property
    def lacks_order(self) -> bool:
        """Whether `order_by` is still free, and no given split could contradict it."""
        options = self._options
        has_splits = options.test or options.validation or options.split_column
        return options.order_by is None and "order_by" not in self._lines and not has_splits

    def suggest(self, key: str, value: str) -> None:
        self._lines[key] = f"{key}: {value}"

    def suggest_relabel(self, names: Mapping[str, str | None]) -> None:
        self._relabel |= names
        self._lines["relabel"] = mapping_line("relabel", self._relabel)

    def respell(self, message: str, column: str, names: dict[str, str]) -> None:
        """An error that `recode` cures, whether or not these words of the column stand for the others."""
        self.error(message)
        self._spellings[column] = self._spellings.get(column, {}) | names

    def report(self) -> None:
        """Raises `InputError` if there is any error."""
        if not self._errors:
            return
        more = len(self._errors) - _MOST_LISTED
        listed = [*self._errors[:_MOST_LISTED], *([f"and {more:,} more"] if more > 0 else [])]
        if len(listed) > 1:
            # The file is named once, at the top.
            listed = [f"{self._path} needs attention:", *(f"- {self._without_path(message)}" for message in listed)]
        if lines := [*self._list_lines(), *self._lines.values()]:
            listed += ["Lines to put under dataset, in place of any with the same key:"]
        raise InputError("\n".join([*listed, *(f"  {line}" for line in lines), *self._recode_lines()]))

    def _recode_lines(self) -> list[str]:
        same, apart = dict(self._options.recode), dict(self._options.recode)
        for column, names in self._spellings.items():
            key = next((key for key in same if normalize_heading(key) == normalize_heading(column)), column)
            same[key] = {**same.get(key, {}), **names}
            apart[key] = {**apart.get(key, {}), **{name: name for name in names}}
        lines = {mapping_line("recode", same): "each pair is one", mapping_line("recode", apart): "they differ"}
        return [either("Check the pairs of spellings", lines)] if self._spellings else []

    def _without_path(self, message: str) -> str:
        return message.replace(f"{self._path}, ", "", 1).replace(f"{self._path}: ", "", 1)

    def _list_lines(self) -> list[str]:
        """Each key whose list changes, with the names that it has now. A column is listed under one key only."""
        lines, options = [], self._options
        for key, now in {
            "ignore": options.ignore,
            "categorical": options.categorical,
            "numeric": options.numeric,
        }.items():
            names = [name for name in now if self._columns.get(name, key) == key]
            names += [name for name, wanted in self._columns.items() if wanted == key and name not in names]
            if names != list(now):
                lines.append(list_line(key, names))
        return lines


def one_of(count: int, things: str = "cells") -> str:
    """Follows the first place of a problem, and says how many there are."""
    return f" (one of {count:,} such {things})" if count > 1 else ""
