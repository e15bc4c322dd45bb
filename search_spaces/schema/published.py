"""The section that says what a paper found, for `study reproduce`."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from search_spaces.schema.base import Label, Section, Spelled


class Result(Section):
    """One published number, or one claim, and when ours counts as agreeing with it."""

    task: Label | None = Field(None, description="Needed if the study has several.")
    method: Label
    metric: Annotated[str, Spelled] = Field(description="A column, or gap for the distance from the exact optimum.")
    value: float | None = None
    within: Annotated[float, Field(gt=0)] | None = Field(None, description="How far ours may be from the value.")
    above: float | Label | None = Field(None, description="A number or a method that ours must exceed.")
    below: float | Label | None = Field(None, description="One that ours must stay under.")
    by: float = Field(0.0, ge=0, description="The least distance from those two.")

    @model_validator(mode="after")
    def _has_value(self) -> Self:
        if self.within is not None and self.value is None:
            raise ValueError("within needs the published number as value")
        return self


class Published(Section):
    source: str = Field(description="The paper and its table.")
    results: list[Result] = Field(min_length=1)
    winners: list[dict[str, Any]] = Field(
        [], description="Each has a method, perhaps a task, and values of the method's grid. Others are not trained."
    )
    only: list[Label] | None = Field(
        None, description="Trains just the winners, of these methods or if it is empty of all. reproduce sets it."
    )
