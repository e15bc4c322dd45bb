"""The sections that say how it is learned: the model, the optimizer and the steps."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, ValidationError, ValidationInfo, field_validator, model_validator

from search_spaces.schema.base import Number, Section, Spelled, Whole, spelling

_NAMES = """
    alexnet convnext_base convnext_large convnext_small convnext_tiny densenet121 densenet161 densenet169
    densenet201 efficientnet_b0 efficientnet_b1 efficientnet_b2 efficientnet_b3 efficientnet_b4 efficientnet_b5
    efficientnet_b6 efficientnet_b7 efficientnet_v2_l efficientnet_v2_m efficientnet_v2_s googlenet inception_v3
    maxvit_t mnasnet0_5 mnasnet0_75 mnasnet1_0 mnasnet1_3 mobilenet_v2 mobilenet_v3_large mobilenet_v3_small
    regnet_x_16gf regnet_x_1_6gf regnet_x_32gf regnet_x_3_2gf regnet_x_400mf regnet_x_800mf regnet_x_8gf
    regnet_y_128gf regnet_y_16gf regnet_y_1_6gf regnet_y_32gf regnet_y_3_2gf regnet_y_400mf regnet_y_800mf
    regnet_y_8gf resnet101 resnet152 resnet18 resnet34 resnet50 resnext101_32x8d resnext101_64x4d resnext50_32x4d
    shufflenet_v2_x0_5 shufflenet_v2_x1_0 shufflenet_v2_x1_5 shufflenet_v2_x2_0 squeezenet1_0 squeezenet1_1 swin_b
    swin_s swin_t swin_v2_b swin_v2_s swin_v2_t vgg11 vgg11_bn vgg13 vgg13_bn vgg16 vgg16_bn vgg19 vgg19_bn vit_b_16
    vit_b_32 vit_h_14 vit_l_16 vit_l_32 wide_resnet101_2 wide_resnet50_2
"""
CLASSIFIERS = tuple(_NAMES.split())


class Mlp(Section):
    """For each hidden width a linear map without bias, batch normalisation and ReLU; then a linear map."""

    name: Annotated[Literal["mlp"], Spelled] = "mlp"
    hidden: list[Annotated[Whole, Field(ge=1)]] = Field([1000])

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_layer(cls, hidden: Any) -> Any:
        return hidden if isinstance(hidden, list | tuple) else [hidden]


class PlainMlp(Mlp):
    """Linear maps with ReLU between them, without normalisation, from Xavier's initial weights."""

    name: Annotated[Literal["plain_mlp"], Spelled] = "plain_mlp"  # type: ignore[assignment]
    init: Annotated[Literal["xavier", "torch"], Spelled] = Field("xavier", description="torch for nn.Linear's own.")
    single_output: bool = Field(False, description="For two classes: one logit, in place of a score for each.")


class Linear(Section):
    name: Annotated[Literal["linear"], Spelled] = "linear"
    bias: bool = True
    init: Annotated[Literal["torch", "zero"], Spelled] = "torch"


class Freeze(Section):
    """The learner applies this key, so a model's function does not get it."""

    freeze: StrictBool | list[str] = Field(
        False, description="true to train the last layer alone, or the names of the modules that are not trained."
    )

    @field_validator("freeze", mode="plain", json_schema_input_type=bool | str | list[str])
    @classmethod
    def _check_freeze(cls, freeze: Any) -> bool | list[str]:
        if isinstance(freeze, bool):
            return freeze
        names = freeze if isinstance(freeze, list | tuple) else [freeze]
        if not all(type(name) in (str, int) and name != "" for name in names):
            raise ValueError(f"must be true, false, or modules' names, as in [layer1, layer2], not {freeze!r}")
        return sorted(set(map(str, names))) or False


class Classifier(Freeze):
    """One of torchvision's classifiers, by its name there."""

    name: Annotated[str, Spelled]
    pretrained: StrictBool | str = Field(
        False, description="true for the weights IMAGENET1K_V1, or the name of others."
    )

    @field_validator("pretrained", mode="before")
    @classmethod
    def _check_pretrained(cls, pretrained: Any) -> Any:
        if isinstance(pretrained, bool):
            return pretrained
        if not isinstance(pretrained, str) or not pretrained.strip():
            raise ValueError("must be true, false, or the name of torchvision's weights, such as IMAGENET1K_V2")
        name = pretrained.strip().upper()
        return {"IMAGENET1K_V1": True, "TRUE": True, "FALSE": False}.get(name, name)

    @model_validator(mode="after")
    def _freezes_what_has_learned(self) -> Self:
        if self.freeze and not self.pretrained:
            raise ValueError("freeze would keep random weights: add pretrained: true, or remove it")
        return self


class Stepping(Section):
    """The keys that the study applies to any optimizer. The schedule changes the step size once an epoch."""

    sam: Number = Field(0.0, ge=0, description="Takes each gradient so far uphill of the weights, as SAM does.")
    noise: Number = Field(0.0, ge=0, description="Adds N(0, noise² I/d) to the gradient of the d model parameters.")
    schedule: Annotated[Literal["constant", "cosine", "linear", "step"], Spelled] = "constant"
    warmup: Whole = Field(0, ge=0, description="Epochs over which the step size rises to its full value.")
    milestones: list[Annotated[Whole, Field(ge=1)]] = Field(
        [], description="The epochs after which the schedule 'step' multiplies the step size by factor."
    )
    factor: Number = Field(0.1, gt=0)

    @field_validator("milestones", mode="before")
    @classmethod
    def _one_milestone(cls, milestones: Any) -> Any:
        return milestones if isinstance(milestones, list | tuple) else [milestones]

    @model_validator(mode="after")
    def _fits_the_schedule(self) -> Self:
        if self.schedule == "step" and not self.milestones:
            raise ValueError("the schedule 'step' needs milestones: add them, as in milestones: [100, 150]")
        if self.schedule != "step" and (self.milestones or self.factor != Stepping.model_fields["factor"].default):
            raise ValueError(
                "milestones and factor are only for the schedule 'step': add 'schedule: step', or remove them"
            )
        return self


class Optimizer(Stepping):
    weight_decay: Number = Field(
        0.0, ge=0, description="On all of the model's parameters, and none of the criterion's."
    )


class Momentum(Optimizer):
    lr: Number = Field(0.1, gt=0)
    momentum: Number = Field(0.9, ge=0, lt=1)
    nesterov: bool = False

    @field_validator("nesterov")
    @classmethod
    def _has_momentum(cls, nesterov: bool, info: ValidationInfo) -> bool:
        if nesterov and info.data.get("momentum") == 0:
            raise ValueError("needs a momentum above 0: give one, or remove nesterov")
        return nesterov


class Sgd(Momentum):
    name: Annotated[Literal["sgd"], Spelled] = "sgd"


class Sam(Momentum):
    """Sharpness-aware minimisation, over SGD."""

    name: Annotated[Literal["sam"], Spelled] = "sam"
    rho: Number = Field(0.05, ge=0, description="How far uphill of the weights the gradient is taken.")

    @model_validator(mode="after")
    def _once(self) -> Self:
        if self.sam:
            raise ValueError("the optimizer sam takes its distance as rho: remove the key sam")
        return self


class Moments(Optimizer):
    lr: Number = Field(0.001, gt=0)
    beta1: Number = Field(0.9, ge=0, lt=1)
    beta2: Number = Field(0.999, ge=0, lt=1)
    eps: Number = Field(1e-8, gt=0)


class Adam(Moments):
    name: Annotated[Literal["adam"], Spelled] = "adam"


class AdamW(Moments):
    name: Annotated[Literal["adamw"], Spelled] = "adamw"
    weight_decay: Number = Field(0.01, ge=0, description="Decoupled, and never on the criterion's parameters.")


MODELS: dict[str, type[Section]] = {
    "mlp": Mlp,
    "plain_mlp": PlainMlp,
    "linear": Linear,
    **dict.fromkeys(CLASSIFIERS, Classifier),
}
OPTIMIZERS: dict[str, type[Section]] = {"sgd": Sgd, "adam": Adam, "adamw": AdamW, "sam": Sam}
_PAPER_MODELS = {"cifar10": "resnet34", "cifar100": "resnet34", "svhn": "resnet18"}


# Keys that a specification has only if they differ from their defaults.
SWITCHES = ("sam", "init", "single_output", "bias", "shift_cost")
ALGORITHMS = ("mixup", "arl", "jtt", "dfr", "eiil", "coral", "dann", "iga", "and_mask", "lsvrg", "prospect", "exact")


class Steps(Section):
    """The single values that a task or a method may change."""

    batch_size: Annotated[Whole, Field(ge=2)] | Literal["full"] = Field(200, description="A number, or full.")
    balance: Annotated[Literal["none", "groups", "classes"], Spelled] = Field(
        "none", description="What an epoch draws equally often, with replacement."
    )
    over: Annotated[Literal["examples", "groups"], Spelled] = Field(
        "examples", description="groups applies the criterion to the groups' mean losses."
    )
    precision: Annotated[Literal["tf32", "float32", "bf16"], Spelled] = "tf32"
    deterministic: bool = Field(False, description="Whether a GPU must repeat the training bit for bit.")
    normalize: StrictBool | Literal["imagenet"] = Field(
        False, description="true for the mean and deviation of the seed's training split, or imagenet for ImageNet's."
    )
    normalize_labels: bool = Field(
        False, description="Whether regression losses are in the standard units of the seed's training labels."
    )
    crop: Whole = Field(0, ge=0, description="Pixels of zero padding before a random crop of the image's own size.")
    flip: bool = Field(False, description="Whether half of the training images are mirrored left to right.")
    average: dict[Literal["ema", "swa"], float] | None = Field(
        None, description="Measures a mean of the weights: {ema: 0.999} over steps, or {swa: 10} from that epoch on."
    )

    @field_validator(
        "average", mode="plain", json_schema_input_type=dict[Literal["ema", "swa"], float] | Literal[False]
    )
    @classmethod
    def _check_average(cls, average: Any) -> Any:
        match average:
            case None | False | "none":
                return None
            case {"ema": float(decay), **others} if 0 < decay < 1 and not others:
                return {"ema": decay}
            case {"swa": int(epoch), **others} if epoch >= 1 and not others:
                return {"swa": int(epoch)}
        raise ValueError(f"write {{ema: 0.999}} with a decay below 1, or {{swa: 10}} with an epoch, not {average!r}")

    @field_validator("batch_size", mode="wrap")
    @classmethod
    def _check_batch_size(cls, size: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(spelling(size))
        except ValidationError:
            grid = ". A grid goes inside a method" if isinstance(size, list | dict) else ""
            raise ValueError(f"must be a whole number, at least 2, or full, not {size!r}{grid}") from None

    @field_validator("balance", mode="before")
    @classmethod
    def _no_balance(cls, balance: Any) -> Any:
        return "none" if balance is None or balance is False else balance

    @field_validator("normalize", mode="before")
    @classmethod
    def _check_normalize(cls, normalize: Any) -> Any:
        if not isinstance(normalize, bool) and spelling(normalize) != "imagenet":
            raise ValueError(f"must be true, false or imagenet, not {normalize!r}")
        return spelling(normalize)


def default_model(dataset: str | None) -> str:
    """The paper's model for a data set."""
    return _PAPER_MODELS.get(dataset or "", "mlp")
