"""Find a model's files, in a folder or on the Hugging Face hub, and identify them without torch."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from histozoo.api.errors import WeightsError, describe
from histozoo.data.files import digest, file_digest

_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
# In order of preference; a model needs the files of one format only.
_WEIGHTS = ("model*.safetensors*", "*.safetensors", "pytorch_model*.bin*", "*.pth")


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    revision: str | None
    digest: str


def find_model(source: str, revision: str | None = None, own_weights: bool = True) -> ModelFiles:
    """A hub model that was downloaded once is used as it is, without asking the hub again."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not _is_complete(folder, own_weights):
            raise WeightsError(
                f"{source}: a model folder needs config.json and its weights (model.safetensors)."
            )
    else:
        folder = _downloaded(source, revision, own_weights) or _download(source, revision, own_weights)
        revision = folder.name
    files = _needed((file.name for file in folder.iterdir()), own_weights)
    return ModelFiles(folder, revision, digest({name: file_digest(folder / name) for name in files}))


def _needed(files: Iterable[str], own_weights: bool) -> list[str]:
    names = sorted(name for name in files if "/" not in name and not name.startswith("."))
    formats = ([name for name in names if Path(name).match(pattern)] for pattern in _WEIGHTS)
    weights = next(filter(None, formats), []) if own_weights else []
    # config.json goes last, so that a download that has it is a finished one.
    return weights + [name for name in reversed(_CONFIGS) if name in names]


def _is_complete(folder: Path, own_weights: bool) -> bool:
    names = _needed((file.name for file in folder.iterdir()), own_weights)
    shards = [
        shard
        for name in names
        if name.endswith(".index.json")
        for shard in json.loads((folder / name).read_bytes())["weight_map"].values()
    ]
    has_weights = bool(set(names) - set(_CONFIGS)) and set(shards) <= set(names)
    return "config.json" in names and (has_weights or not own_weights)


def _downloaded(source: str, revision: str | None, own_weights: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(source, "config.json", revision=revision)
    if not isinstance(config, str) or not _is_complete(folder := Path(config).parent, own_weights):
        return None
    # Another program may have fetched a transformers model without its preprocessing.
    described = is_timm(folder) or any((folder / name).exists() for name in _CONFIGS[1:])
    return folder if described else None


def is_timm(folder: Path) -> bool:
    return "architecture" in json.loads((folder / "config.json").read_bytes())


def _download(source: str, revision: str | None, own_weights: bool) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # in case it was imported before histozoo was
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        listing = hub.model_info(source, revision=revision, timeout=10).siblings or []
        files = _needed((file.rfilename for file in listing), own_weights)
        if "config.json" not in files:
            raise WeightsError("it is no timm or transformers model")
        paths = [hub.hf_hub_download(source, name, revision=revision) for name in files]
    except GatedRepoError:
        raise WeightsError(
            f"{source} is gated. Ask for access at https://huggingface.co/{source}, then run `hf auth login`."
        ) from None
    except Exception as error:  # the hub client lets its transport's errors through
        raise WeightsError(
            f"Cannot download {source} ({describe(error)}). Check the id and the network, or pass a folder."
        ) from None
    if not _is_complete(folder := Path(paths[-1]).parent, own_weights):
        raise WeightsError(f"{source} holds no PyTorch weights.")
    return folder
