"""The types and the base class that the sections of a study file share."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from search_spaces.grids import rounded

NAMED_SECTIONS = ("dataset", "model", "loss", "optimizer")


def spelling(name: Any) -> Any:
    """The standard spelling of a built-in name, such as `fashion_mnist` for `Fashion-MNIST`."""
    return name.strip().lower().replace("-", "_") if isinstance(name, str) else name


def is_reference(name: Any) -> bool:
    """Whether `name` is written as `./file.py:name` or `module:name`."""
    return isinstance(name, str) and (":" in name or name.endswith(".py"))


def as_reference(name: Any) -> Any:
    """`torch.optim:RMSprop` for `torch.optim.RMSprop`, which is how Python writes it."""
    is_dotted = isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", name) and not name.endswith(".py")
    return ":".join(name.rsplit(".", 1)) if is_dotted else name


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _label(text: str) -> str:
    if (
        not text.strip()
        or len(text) > 200
        or any(unicodedata.category(sign) in ("Cc", "Cs", "Zl", "Zp") for sign in text)
    ):
        raise ValueError("a name must be one line of 1 to 200 characters")
    return text


Number = Annotated[float, BeforeValidator(_not_boolean), AfterValidator(rounded)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Label = Annotated[str, AfterValidator(_label)]
Spelled = BeforeValidator(spelling)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Plugged(Section):
    """Your own code, as `./file.py:name` or `module:name`. The other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    name: str
