"""The top of a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from search_spaces import limits, paper
from search_spaces.schema.base import NAMED_SECTIONS, Label, Number, Section, Spelled, Whole, is_reference, spelling
from search_spaces.schema.published import Published
from search_spaces.schema.training import Steps


class Recipe(Steps):
    """All that a task or a method may change. The sections are checked once their name has chosen a schema."""

    dataset: Any = None
    model: Any = None
    loss: Any = None
    optimizer: Any = None


class Task(Recipe):
    name: Label | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_dotted_keys(cls, task: Any) -> Any:
        """A key such as `dataset.label_noise` is checked with its section."""
        starts = tuple(f"{section}." for section in NAMED_SECTIONS)
        return {k: v for k, v in task.items() if not str(k).startswith(starts)} if isinstance(task, dict) else task


class Select(Section):
    metric: Annotated[str | None, Spelled] = Field(
        None, description="A validation metric. The default is val_acc, and in regression val_loss."
    )
    epoch: Any = Field("last", description="last, best, or the number of an epoch. For a table the default is best.")
    per: Annotated[Literal["seed", "mean"], Spelled] = "seed"
    within: Number = Field(0.0, ge=0, description="Settings this close to the best score count as tied with it.")
    prefer: Annotated[str | None, Spelled] = Field(
        None, description="What decides a tie: norm, or a validation metric."
    )
    prefer_epoch: Annotated[str | None, Spelled] = Field(
        None, description="Under epoch: best, what decides among a trial's equally good epochs. Without it, the first."
    )
    oracle: bool = Field(False, description="Allows a test metric here. Every output then says so.")


class Report(Section):
    columns: list[Annotated[str, Spelled]] | None = Field(
        None, min_length=1, description="The headline table's metrics, and the axes of the trade-off figure."
    )
    baseline: Label | None = Field(
        None, description="The method that the others are compared with. The default is plain ERM."
    )
    equivalent_within: dict[Annotated[str, Spelled], Annotated[Number, Field(gt=0)]] = Field(
        {}, description="For a column such as test_acc, the largest difference that counts as none."
    )


class Halving(Section):
    """Successive halving: each method's worse settings are stopped early."""

    first_epochs: Whole = Field(ge=1, description="Every setting trains for so many epochs.")
    factor: Whole = Field(3, ge=2, description="Then one setting in so many goes on, for so many times as long.")


class Search(Section):
    """How each method's settings are found, and how its winner is confirmed."""

    space: dict[str, Any] = Field({}, description="Axes that every method gets, such as optimizer.lr.")
    draws: Annotated[Whole, Field(ge=1, le=limits.TRIALS)] | None = Field(
        None, description="Quasi-random settings for each method. Without it, axes multiply."
    )
    adaptive: Whole = Field(0, ge=0, description="Then so many more settings, proposed from the results so far.")
    round: Whole = Field(4, ge=1, le=1000, description="How many of those are proposed at a time.")
    halving: Halving | None = None
    confirm: Whole = Field(0, ge=0, description="Then each method's winner alone, on so many fresh seeds.")
    seed: Whole = Field(0, ge=0, lt=2**63, description="Decides the draws and the proposals.")


class OwnMetric(Section):
    """A function of your own, which gives a number for a split. The other keys are its arguments."""

    model_config = ConfigDict(extra="allow")
    name: str
    function: str = Field(description="./file.py:name or module:name.")
    better: Annotated[Literal["higher", "lower"], Spelled]


class MetricBy(Section):
    """A built-in metric of groups, with the values of one column as its groups."""

    name: Annotated[str, Spelled]
    by: str


class Resources(Section):
    """What each pack asks Ray for."""

    cpu: Number = Field(1.0, gt=0)
    gpu: Annotated[Number, Field(ge=0)] | None = Field(None, description="A number of GPUs, or auto.")
    loader_workers: Whole = Field(0, ge=0, description="How many of the CPUs read data that streams.")

    @model_validator(mode="after")
    def _workers_have_cpus(self) -> Self:
        if (workers := self.loader_workers) > self.cpu:
            raise ValueError(f"loader_workers count against cpu: write cpu: {workers + 1}, to leave one for training")
        return self

    @field_validator("gpu", mode="before")
    @classmethod
    def _auto(cls, gpu: Any) -> Any:
        return None if spelling(gpu) == "auto" else gpu

    @field_validator("cpu", "gpu")
    @classmethod
    def _as_ray_needs(cls, amount: float | None) -> float | None:
        if amount and (amount < 0.001 or (amount > 1 and not amount.is_integer())):
            raise ValueError(f"must be a whole number, or a fraction from 0.001 to 1, not {amount}")
        return amount


class Checkpoint(Section):
    seconds: Number = Field(60.0, ge=0, description="The training time between two checkpoints of a trial.")
    keep: Annotated[Literal["all", "selected", "none"], Spelled] = Field(
        "all", description="Whose weights stay at the end."
    )


class StudyFile(Recipe):
    name: Label | None = None
    tasks: list[Task] | None = Field(None, min_length=1)
    seeds: list[Annotated[Whole, Field(ge=0, lt=2**63)]] = Field(list(paper.SEEDS), min_length=1)
    epochs: Whole = Field(250, ge=0, le=limits.EPOCHS, description="A large table gets fewer by default.")
    evaluate_every: Whole = Field(
        1, ge=1, description="Epochs between evaluations. The first and last always have one."
    )
    gradient_norm: bool = Field(
        False, description="Whether to measure grad_norm, an epoch's mean norm of the gradient."
    )
    methods: dict[Label, dict[str, Any] | None] = Field({name: {} for name in paper.GRIDS}, min_length=1)
    threshold: Annotated[Literal["exact", "learned", "frozen"], Spelled] = Field(
        "exact", description="The threshold of each cvar and dro method that does not give its own."
    )
    risks: dict[Label, dict[str, Any] | None] = Field(
        {}, description="Criteria to measure on each split in each epoch."
    )
    metrics: list[Any] = Field(
        [], description="More metrics, to measure on each split in each epoch. In regression the default is [rmse]."
    )
    search: Search | None = None
    select: Select = Select()
    report: Report = Report()
    resources: Resources = Resources()
    checkpoint: Checkpoint = Checkpoint()
    published: Published | None = None

    @field_validator("metrics")
    @classmethod
    def _names_or_functions(cls, entries: list[Any]) -> list[Any]:
        """A function's keys are checked when it is bound."""
        return [entry if isinstance(entry, dict) or is_reference(entry) else spelling(str(entry)) for entry in entries]

    @field_validator("seeds", mode="before")
    @classmethod
    def _count(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple):
            return seeds
        if (
            isinstance(seeds, bool)
            or not isinstance(seeds, int | float)
            or not 1 <= seeds <= limits.TRIALS
            or seeds % 1
        ):
            raise ValueError(f"write a count from 1 to {limits.TRIALS:,}, or the seeds as a list, not {seeds!r}")
        return paper.seeds(int(seeds))

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        return list(dict.fromkeys(seeds))
