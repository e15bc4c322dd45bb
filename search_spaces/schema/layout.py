"""The keys of `dataset` that say how it is divided into splits and groups."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from search_spaces.schema.base import Section, Spelled, is_reference

_SPLIT_NAME = re.compile(r"(val|test)(_[a-z0-9]+)+")
_SPLIT_FORMS = "write a path, {corruption: noise, severity: 3}, or ./file.py:name"
_UNIT_FORMS = "name a column, or a part of one as in {column: name, pattern: 'S[0-9]+'}, or write false"
AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Layout(Section):
    """The keys that divide the data. They mean the same beside a data function, which does not get them."""

    validation: float | str | None = Field(
        None, description="A file or folder to validate on, or the share that each seed takes. The default is 0.2."
    )
    splits: dict[str, Any] = Field(
        {}, description="More splits to measure, named val_… or test_…: each a file, a folder or a corruption."
    )
    group: list[str] = Field(
        [], description="The columns whose combinations are the groups. class is the label, and g the arrays g_SPLIT."
    )
    overlapping_groups: bool = Field(
        False, description="Whether each value of each of those columns is measured as a group, in their place."
    )
    keep_together: list[str | dict[str, str]] | Literal[False] | None = Field(
        None,
        description="The column whose rows with one value stay in one split, such as patient_id. false says that the "
        "rows are independent. By default, a repeating identifier and repeated rows are kept together.",
    )
    order_by: str | Literal[False] | None = Field(
        None, description="The column of times: the latest rows test, and those before them validate. false: at random."
    )
    folds: int | str | None = Field(
        None, description="The number of folds to cross-validate on, or the column that gives each row's fold."
    )
    leave_out: str | None = Field(
        None, description="The column of domains, or folder. Each domain is the test split of a task of its own."
    )
    test_domain: str | None = Field(None, description="Under leave_out, the only domain to test on.")
    validate_on: Annotated[Literal["rows", "domains"], Spelled] = Field(
        "rows", description="Under leave_out, what selects: the training domains' validation rows, or each in turn."
    )
    numeric: Annotated[list[str], AsList] = Field(
        [], description="Columns that hold quantities, although they look like row numbers, codes or the label."
    )
    relabel: dict[str, str | None] = Field(
        {},
        description="New names for labels, in every split. Several may get one. null leaves those examples out.",
    )
    per_seed: bool = Field(False, description="Whether a data function gets each trial's seed.")
    channels_last: bool | None = Field(
        None, description="Whether arrays of images have the shape (examples, height, width, channels)."
    )

    @model_validator(mode="after")
    def _one_way_to_test(self) -> Self:
        given = [key for key in ("folds", "leave_out", "test", "test_fraction") if getattr(self, key, None)]
        if (self.folds or self.leave_out) and len(given) > 1:
            other = ". To measure that file as well, write splits: {test_external: PATH}" * ("test" in given)
            raise ValueError(f"{given[0]} and {given[1]} both say which rows are tested: remove one{other}")
        if (self.folds or self.leave_out) and self.per_seed:
            raise ValueError(f"{given[0]} divides one data set, and per_seed makes many: remove one")
        if not self.leave_out and (self.test_domain or self.validate_on != "rows"):
            key = "test_domain" if self.test_domain else "validate_on"
            raise ValueError(f"{key} needs the column of domains: add it, as in leave_out: hospital")
        return self

    @field_validator("folds", mode="plain", json_schema_input_type=int | str)
    @classmethod
    def _count_or_column(cls, value: Any) -> Any:
        if value is None or (isinstance(value, str) and value.strip()) or (type(value) is int and value >= 2):
            return value
        raise ValueError(f"must be a whole number from 2, or the column that gives each row's fold, not {value!r}")

    @field_validator("validation", mode="plain", json_schema_input_type=float | str)
    @classmethod
    def _path_or_share(cls, value: Any) -> Any:
        if value is None or isinstance(value, str) or (isinstance(value, float) and 0 < value < 1):
            return value
        raise ValueError(f"must be a file, a folder, or a share between 0 and 1 such as 0.1, not {value!r}")

    @field_validator(
        "keep_together",
        mode="plain",
        json_schema_input_type=list[str | dict[str, str]] | dict[str, str] | str | Literal[False],
    )
    @classmethod
    def _units(cls, value: Any) -> Any:
        if value is None or value is False:
            return value
        return [_unit(each) for each in (value if isinstance(value, list) else [value])] or False

    @field_validator("order_by", mode="plain", json_schema_input_type=str | Literal[False])
    @classmethod
    def _times(cls, value: Any) -> Any:
        if value is True or not isinstance(value, str | int | None):
            raise ValueError(f"cannot be {value!r}: name the column of times, or write row or false")
        return value if value is None or value is False else str(value)

    @field_validator("relabel", mode="before")
    @classmethod
    def _booleans_to_text(cls, names: Any) -> Any:
        if not isinstance(names, dict):
            return names
        return {old: str(new).lower() if isinstance(new, bool) else new for old, new in names.items()}

    @field_validator("group", mode="plain", json_schema_input_type=list[str] | str)
    @classmethod
    def _columns(cls, value: Any) -> list[str]:
        names = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(name, str | int) and not isinstance(name, bool) for name in names):
            raise ValueError(f"must be a column's name or a list of them, as in [sex, income], not {value!r}")
        if len(set(names)) < len(names):
            raise ValueError("this names a column twice: remove one")
        return list(map(str, names))

    @field_validator("splits", mode="plain", json_schema_input_type=dict[str, Any] | list[str])
    @classmethod
    def _expanded(cls, written: Any) -> dict[str, dict[str, Any]]:
        """Each split as a mapping with `path` or `corruption`, or an empty one if the data has it by that name."""
        if isinstance(written, list) and all(isinstance(name, str) for name in written):
            written = dict.fromkeys(written)
        if not isinstance(written, dict):
            raise ValueError(f"must name each split, as in {{test_2024: ./2024.npz}}, not {written!r}")
        found: dict[str, dict[str, Any]] = {}
        for name, source in written.items():
            for each, keys in _one_for_each_severity(name, _source(name, source)).items():
                if not _SPLIT_NAME.fullmatch(each):
                    cure = {"val": "use the key validation", "test": "use the key test"}.get(
                        each, "begin its name with val_ or test_, and go on with a-z, 0-9 and _"
                    )
                    raise ValueError(f"a further split cannot be called {each!r}: {cure}")
                if found.setdefault(each, keys) is not keys:
                    raise ValueError(f"two splits would be called {each}: rename one")
        return found


def _unit(written: Any) -> str | dict[str, str]:
    if isinstance(written, str | int) and not isinstance(written, bool):
        return str(written)
    if not isinstance(written, dict) or written.keys() != {"column", "pattern"}:
        raise ValueError(f"cannot be {written!r}: {_UNIT_FORMS}")
    try:
        re.compile(str(written["pattern"]))
    except re.error as error:
        raise ValueError(f"its pattern is no regular expression ({error}): correct it") from None
    return {name: str(value) for name, value in written.items()}


def _source(name: str, source: Any) -> dict[str, Any]:
    if source is None:
        return {}
    if isinstance(source, str):
        return {"corruption" if is_reference(source) and "/" not in source.rpartition(":")[2] else "path": source}
    if isinstance(source, dict):
        is_file = list(source) == ["path"] and isinstance(source["path"], str)
        if is_file or isinstance(source.get("corruption"), str):
            return dict(source)
    raise ValueError(f"{name} cannot be {source!r}: {_SPLIT_FORMS}")


def _one_for_each_severity(name: str, keys: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if not isinstance(severities := keys.get("severity"), list):
        return {name: keys}
    if not severities:
        raise ValueError(f"{name} has no severity: give at least one")
    return {f"{name}_{severity}".replace(".", "_"): keys | {"severity": severity} for severity in severities}
