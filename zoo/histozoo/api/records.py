"""What hooks return. A plugin's options are the keyword parameters of the callable in its record."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from histozoo.api.contracts import AggregatorModel, CorrectorModel, EnsembleModel, Image, StrategyModel
    from histozoo.api.download import Download
    from histozoo.api.recipe import Recipe
    from histozoo.api.tiling import Tiling

Pooling = Literal["default", "mean", "max", "cls", "cls-mean"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
Device = Literal["auto", "cpu", "cuda", "mps"]
SplitRule = Literal["auto", "random"]
AucTest = Literal["delong", "hanley-mcneil", "bootstrap"]
Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "auc", "kappa"]
_LISTS = {"needs", "adds", "untrained", "pretraining", "origins", "notes", "options", "phantom_options"}


@dataclass(frozen=True)
class Record:
    kind: ClassVar[str]
    name: str
    _: KW_ONLY
    summary: str = ""

    def __post_init__(self) -> None:
        for name in vars(self).keys() & {"make", "function", "network", "read"}:
            value = getattr(self, name)
            if value is not None and (not callable(value) or hasattr(type(value), "named_parameters")):
                raise TypeError(
                    f"{self.kind} {self.name!r} was given an object; give a function that builds it"
                )
            if name == "function" and isinstance(value, type):
                raise TypeError(f"{self.kind} {self.name!r} takes a function of an image, not a class")
        for name in vars(self).keys() & _LISTS:
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))


@dataclass(frozen=True, kw_only=True)
class Backbone(Record):
    """Pixels to features. Give exactly one of `source`, `network`, `function` and `stored`."""

    kind = "backbone"
    source: str | None = None
    """Hub id or folder of a timm or transformers model."""
    network: Callable[..., Any] | None = None
    """Builds a torch module that takes normalised (batch, 3, size, size) images."""
    function: Callable[..., Any] | None = None
    """Takes one (height, width, 3) uint8 image and returns a vector."""
    stored: Path | None = None
    """An HDF5 file of features that were extracted earlier, or a folder of them."""
    revision: str | None = None
    """For `source`, a hub commit. For `network`, a name for the weights that it loads itself."""
    weights: Path | None = None
    """A state dict to load, strictly, in place of the network's own. Or a local copy of `source`'s folder."""
    architecture: str | None = None
    """timm's name for `source`'s network. With it, a `weights` file needs nothing from the hub."""
    timm_args: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """For `timm.create_model`, as plain data. A layer goes by its name in `timm.layers` or `torch.nn`."""
    model_type: str | None = None
    """transformers' name for the classes to load `source` with, in place of those that it names."""
    remote_code: bool = False
    """Whether `source` comes with code. Only the user's `trust_remote_code` option lets that run."""
    gated: bool = False
    """Whether the hub gives `source` only to those who have asked for access."""
    # None takes the value from the model's own configuration.
    size_px: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    interpolation: Interpolation | None = None
    pooling: Pooling = "default"
    stages: str | None = None
    """Pool these stages instead of the output: `all`, `3`, `1..3` or `-4..-1`."""
    width: int | None = None
    """How many features it gives as it stands."""
    licence: str | None = None
    pretraining: Sequence[str] = ()
    """The sets that it learnt from, and `undisclosed` if there may be more."""
    weights_tried: bool | None = None
    """Whether this record has been run with the published weights. None says nothing."""
    baseline: bool = False
    """Whether it stands on every board, as the score that the others must beat."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(part is not None for part in (self.source, self.network, self.function, self.stored)) != 1:
            raise TypeError(
                f"backbone {self.name!r} needs exactly one of source, network, function and stored"
            )
        has_settings = any(getattr(self, name) not in (None, "default") for name in NETWORK_SETTINGS)
        if self.stored and has_settings:
            raise TypeError(
                f"backbone {self.name!r} is stored, and its features are as they are: no size_px etc."
            )
        if self.function and has_settings:
            raise TypeError(
                f"backbone {self.name!r} is a function, and gets the image as it is: no size_px etc."
            )
        if self.network and not (self.size_px and self.mean and self.std):
            raise TypeError(f"backbone {self.name!r} needs size_px, mean and std beside its network")
        if not self.source and (given := [name for name in _OF_SOURCES if getattr(self, name)]):
            raise TypeError(f"backbone {self.name!r} has {given[0]}, which goes with a source only")
        try:
            json.dumps(dict(self.timm_args))
        except TypeError, ValueError:
            raise TypeError(
                f"backbone {self.name!r} takes plain data in timm_args, as in {{'act_layer': 'SiLU'}}"
            ) from None


NETWORK_SETTINGS = ("size_px", "pooling", "stages", "interpolation", "mean", "std", "weights", "revision")
"""The fields of a network's record that users can set as options."""
TRUST = "trust_remote_code"
"""An option of every `source`. It is no field, so that no record can give the user's word."""
UNDISCLOSED = "undisclosed"
_OF_SOURCES = ("architecture", "timm_args", "model_type", "remote_code", "gated")


@dataclass(frozen=True)
class Transform(Record):
    """One uint8 RGB image to another, or to a list of views whose first stands for the image.

    A function with an `rng` parameter is random: it returns one variant, which only training sees.
    """

    kind = "transform"
    function: Callable[..., Image | Sequence[Image]]
    _: KW_ONLY
    estimate: Callable[[Image], Sequence[float] | None] | None = None
    """Measures a slide's pixels, or a lone patch's. The function gets the numbers as `own`.

    Where it gives None, the image passes unchanged and is counted. It also measures a `target` image.
    """


@dataclass(frozen=True)
class Strategy(Record):
    kind = "strategy"
    make: Callable[..., StrategyModel | EnsembleModel]
    _: KW_ONLY
    needs: Sequence[str] = ("features",)
    """Any of `features`, `pixels`, `network`, `trainer` and `members`, and columns of the samples."""
    head: str | None = None
    """The head to use when the recipe names none. None if the strategy takes no head."""
    default: bool = False
    """Whether recipes that name no strategy use this one."""
    concurrent: bool = False
    """Whether several folds may be fitted at once, in threads."""


@dataclass(frozen=True)
class Head(Record):
    """`make` builds a scikit-learn classifier, or a transformer to chain in front of one."""

    kind = "head"
    make: Callable[..., Any]
    _: KW_ONLY
    concurrent: bool = False
    """Whether several folds may be fitted at once, in threads."""


@dataclass(frozen=True)
class Corrector(Record):
    kind = "corrector"
    make: Callable[..., CorrectorModel]
    _: KW_ONLY
    needs: Sequence[str] = ()
    """`features`, and columns of the samples such as `slide`, `x` and `y`."""
    adds: Sequence[str] = ()
    """Classes that it can give although nothing was trained on them."""


@dataclass(frozen=True)
class Aggregator(Record):
    kind = "aggregator"
    make: Callable[..., AggregatorModel]
    _: KW_ONLY
    needs: Sequence[str] = ("predictions",)
    """`predictions`, `features`, `trainer`, and columns. Without `predictions`, slide labels are enough."""
    default: bool = False
    """Whether it runs, unasked, on data that has slide labels only."""


@dataclass(frozen=True)
class Published:
    """A study's own figures, as printed. They are shown beside a board, and never ranked."""

    source: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __post_init__(self) -> None:
        if any(len(row) != len(self.header) for row in self.rows):
            raise TypeError("each row of a Published table needs as many cells as its header")
        object.__setattr__(self, "header", list(map(str, self.header)))
        object.__setattr__(
            self, "rows", [["" if cell is None else str(cell) for cell in row] for row in self.rows]
        )


@dataclass(frozen=True, kw_only=True)
class Suite(Record):
    """A task: where its samples come from, what runs by default and how rows are ranked."""

    kind = "suite"
    recipes: Sequence[Recipe] = ()
    methods: Sequence[Recipe] = ()
    """Recipes without a backbone, for those that the user names."""
    baselines: Sequence[Recipe] = ()
    """Run as they are, whatever else does."""
    options: Sequence[str] = ()
    """As `--option` takes them, for plugins that a run may or may not use."""
    read: Callable[..., Any] | None = None
    """Takes the `--data` path and returns a DataFrame or a path. None reads the usual layouts."""
    download: Download | None = None
    """The public files that `histozoo fetch` gets, for runs without `--data`."""
    phantom: Callable[[Path], Path] | None = None
    """Draws synthetic data into a folder and returns its path, for runs without `--data`."""
    pretrain_phantom: Callable[[Path], Path] | None = None
    """The same for `--pretrain-data`."""
    phantom_options: Sequence[str] = ()
    """More `options` for a run on the phantom, to keep it short."""
    tiling: Tiling | None = None
    """How to cut slides, for a suite that expects them."""
    fractions: Sequence[float] = (1.0,)
    train_groups: Sequence[int] = ()
    """A study's own counts for its `fractions`. They apply to data with as many groups as the last."""
    draws: int = 3
    tests: Mapping[str, AucTest] = field(default_factory=dict)
    """By level, `patch` or `slide`: how the board tests each row's AUC against a reference row."""
    untrained: Sequence[str] = ()
    """Classes that are scored but never trained on."""
    origins: Sequence[str] = ()
    """The public sets that its data comes from, to hold against what backbones were pretrained on."""
    colours: Mapping[str, str] = field(default_factory=dict)
    """By class, a CSS colour for the maps of fields. A mask in these very colours needs no legend."""
    split: SplitRule = "auto"
    cross_validate: bool = True
    """If not, only the first of the dealt folds is tested: an 80/20 split."""
    metric: Metric = "balanced_accuracy"
    ordinal: bool = False
    """Whether the classes are scores, from low to high."""
    notes: Sequence[str] = ()
    published: Published | None = None
    protocols: Mapping[str, Suite] = field(default_factory=dict)
    """What `--protocol NAME` runs in its place."""


@dataclass(frozen=True)
class Preset(Record):
    """A recipe under a name, for `--preset`."""

    kind = "preset"
    recipe: Recipe


KINDS: dict[str, type[Record]] = {
    "backbones": Backbone,
    "transforms": Transform,
    "strategies": Strategy,
    "heads": Head,
    "aggregators": Aggregator,
    "correctors": Corrector,
    "suites": Suite,
    "presets": Preset,
}
BY_KIND = {record.kind: record for record in KINDS.values()}
