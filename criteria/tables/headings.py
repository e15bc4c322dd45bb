"""How the headings of columns are named and compared."""

import unicodedata

_ID_HEADINGS = {"", "#", "n", "no", "no.", "i", "id", "idx", "index", "row", "example", "sample", "unnamed: 0"}


def column_name(heading: str, position: int) -> str:
    """The heading, or the name that pandas gives to a column without one."""
    return heading or f"Unnamed: {position}"


def normalize_heading(heading: str) -> str:
    """The form in which headings are compared: case, repeated spaces and Unicode variants make no difference."""
    return " ".join(unicodedata.normalize("NFKC", heading).casefold().split())


def is_id_heading(heading: str) -> bool:
    """Whether this is a usual heading for row numbers or identifiers."""
    lower = heading.lower()
    return lower in _ID_HEADINGS or lower.endswith(("_id", " id")) or heading.startswith("__index_")
