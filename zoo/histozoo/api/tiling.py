"""How slides are cut into patches, and how those get their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from histozoo.api.errors import InputError, check_choice

TissueRule = Literal["auto", "otsu", "all"]


@dataclass(frozen=True, kw_only=True)
class Tiling:
    mpp: float | Literal["native"] = 0.5
    """The scale that patches are read at. `native` takes level 0 as it is, whatever its scale."""
    patch_px: int = 224
    stride_px: int | None = None
    """None makes the patches touch."""
    slide_mpp: float | None = None
    """For slides that do not state their own scale."""
    tissue: TissueRule = "auto"
    outlines: Sequence[str] = ()
    """The names of the outlines that mark lesions, where those are not clear."""
    cover: float = 0.8
    """A patch takes its slide's label if more than this share of it is outlined."""
    per_slide: int = 2000
    """The most patches of one class that a slide gives to training."""
    background_ratio: float | None = None
    """Training keeps at most this many background patches for each of the others."""

    def __post_init__(self) -> None:
        for name, value in (("mpp", self.mpp), ("slide-mpp", self.slide_mpp)):
            is_scale = isinstance(value, int | float) and 0.01 <= value <= 100
            if not is_scale and value != ("native" if name == "mpp" else None):
                raise InputError(f"--{name} must be from 0.01 to 100 µm a pixel, not {value!r}.")
        for name, value, most in (("patch-px", self.patch_px, 4096), ("stride-px", self.stride, 100_000)):
            if not (isinstance(value, int) and 8 <= value <= most):
                raise InputError(f"--{name} must be a whole number from 8 to {most:,}, not {value!r}.")
        check_choice("--tissue", self.tissue, get_args(TissueRule))

    @property
    def stride(self) -> int:
        return self.patch_px if self.stride_px is None else self.stride_px

    def changed(self, **given: Any) -> Tiling:
        """With the values that are not None. A new patch size keeps the share by which patches overlap."""
        given = {name: value for name, value in given.items() if value is not None}
        if self.stride_px and isinstance(given.get("patch_px"), int):
            given.setdefault("stride_px", max(8, self.stride_px * given["patch_px"] // self.patch_px))
        return replace(self, **given)

    def __str__(self) -> str:
        scale = "at level 0" if self.mpp == "native" else f"at {self.mpp:g} µm/px"
        return f"Patches of {self.patch_px} px {scale}, every {self.stride} px."
