"""Find a model's files, in a folder or on the Hugging Face hub, and identify them without torch."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from histozoo.api.errors import InputError, WeightsError, describe, some
from histozoo.api.records import TRUST, Backbone
from histozoo.data.files import digest, file_digest, is_disk_full, write_json
from histozoo.engine import cache

_CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")
# As timm and transformers prefer them; a model needs the files of one format only.
_WEIGHTS = (
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?",
    r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?",
    r".*\.safetensors",
    r".*\.pth",
)


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    revision: str | None
    digest: str
    names: list[str]


def find_model(model: Backbone | str, trusted: bool = False) -> ModelFiles:
    """A hub model that was downloaded once is used as it is, without asking the hub again.

    If its code is `trusted`, that is among its files.
    """
    record = Backbone(model, source=model) if isinstance(model, str) else model
    assert record.source
    if record.remote_code and not (trusted or record.model_type):
        raise untrusted(record)
    folder, revision, own_weights = Path(record.source).expanduser(), record.revision, not record.weights
    if folder.is_dir():
        if not _is_complete(folder, own_weights):
            raise WeightsError(
                f"{record.source}: a model folder needs config.json and its weights (model.safetensors)."
            )
    elif not own_weights and (architecture := _architecture(record)):
        folder, revision = _described(architecture), None
    else:
        folder = _downloaded(record, trusted) or _download(record, trusted)
        revision = folder.name
    with_code = trusted and bool(own_classes(folder))
    if with_code and (absent := _absent_code(folder)):
        raise WeightsError(
            f"{record.source} names code that is not among its files: {some(absent)}. "
            "Put the modules beside config.json, and name them in its auto_map without a repository."
        )
    files = _needed(os.listdir(folder), own_weights, with_code)
    hashes = {name: file_digest(undamaged(folder / name)) for name in files}
    return ModelFiles(folder, revision, digest(hashes), files)


def undamaged(file: Path) -> Path:
    """Refuses what a clone or a broken download leaves. The libraries' own errors would not name the file."""
    if file.stat().st_size < 1024 and file.read_bytes().startswith(b"version https://git-lfs"):
        raise WeightsError(f"{file} is only Git LFS's pointer to the weights. Run `git lfs pull` beside it.")
    if file.suffix == ".json":
        read_config(file)
    elif file.suffix == ".safetensors":
        try:
            safe_open(file, "numpy")
        except SafetensorError as error:
            raise damaged(file, error) from None
    return file


def damaged(file: Path, error: Exception) -> WeightsError:
    return WeightsError(f"{file} is damaged ({describe(error)}). Copy or download it again.")


def read_config(file: Path) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_text(encoding="utf-8"))}
    except (TypeError, ValueError) as error:
        raise damaged(file, error) from None


def weights_file(folder: Path) -> Path:
    """Of a timm model, which has no shards."""
    names = [name for name in _needed(os.listdir(folder), own_weights=True) if name not in _CONFIGS]
    if len(names) > 1:
        raise WeightsError(f"{folder} holds several weights files: {some(names)}. Name one as weights=.")
    return folder / names[0]


def untrusted(record: Backbone) -> InputError:
    return InputError(
        f"{record.source} needs Python code that comes with it, which would run with your rights. "
        f"If you have read and trust it, add the option {TRUST}=true."
    )


def states_preprocessing(record: Backbone) -> bool:
    return all((record.size_px, record.mean, record.std, record.interpolation))


def is_timm(folder: Path) -> bool:
    return "architecture" in read_config(folder / "config.json")


def own_classes(folder: Path) -> dict[str, str]:
    """The `module.Class` that a transformers model brings for its configuration and its network."""
    named = read_config(folder / "config.json").get("auto_map") or {}
    return {key: named[key] for key in ("AutoConfig", "AutoModel") if key in named}


def _absent_code(folder: Path) -> list[str]:
    modules = {name.rpartition(".")[0] + ".py" for name in own_classes(folder).values()}
    return sorted(modules.difference(os.listdir(folder)))


def _architecture(record: Backbone) -> str | None:
    """timm's name for the network, with which a weights file needs nothing from the hub."""
    owner, _, name = str(record.source).partition("/")
    # timm's own repositories are named as its registry is.
    return record.architecture or (name if owner == "timm" else None)


def _described(architecture: str) -> Path:
    """A model folder with nothing but the architecture's name."""
    config = cache.root() / "architectures" / digest(architecture) / "config.json"
    if not config.exists():
        cache.make(config.parent)
        write_json(config, {"architecture": architecture})
    return config.parent


def _needed(files: Iterable[str], own_weights: bool, with_code: bool = False) -> list[str]:
    names = sorted(name for name in files if "/" not in name and not name.startswith("."))
    formats = ([name for name in names if re.fullmatch(pattern, name)] for pattern in _WEIGHTS)
    weights = next(filter(None, formats), []) if own_weights else []
    code = [name for name in names if with_code and name.endswith(".py")]
    # config.json goes last, so that a download that has it is a finished one.
    return code + weights + [name for name in reversed(_CONFIGS) if name in names]


def _is_complete(folder: Path, own_weights: bool) -> bool:
    names = _needed(os.listdir(folder), own_weights)
    indexes = (read_config(folder / name) for name in names if name.endswith(".index.json"))
    shards = [shard for index in indexes for shard in index.get("weight_map", {}).values()]
    has_weights = bool(set(names) - set(_CONFIGS)) and set(shards) <= set(names)
    return "config.json" in names and (has_weights or not own_weights)


def _downloaded(record: Backbone, trusted: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(str(record.source), "config.json", revision=record.revision)
    if not isinstance(config, str) or not _is_complete(folder := Path(config).parent, not record.weights):
        return None
    # Another program may have fetched a transformers model without its preprocessing.
    described = is_timm(folder) or any((folder / name).exists() for name in _CONFIGS[1:])
    described |= states_preprocessing(record)
    return folder if described and not (trusted and _absent_code(folder)) else None


def _download(record: Backbone, trusted: bool) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError

    source, revision, own_weights = str(record.source), record.revision, not record.weights
    hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # in case it was imported before histozoo was
    try:
        listing = hub.model_info(source, revision=revision, timeout=10).siblings or []
        files = _needed((file.rfilename for file in listing), own_weights, trusted)
        if "config.json" not in files:
            raise WeightsError("it is no timm or transformers model")
        paths = [hub.hf_hub_download(source, name, revision=revision) for name in files]
    except Exception as error:  # the hub client lets its transport's errors through
        if is_disk_full(error):
            raise
        ask = f"Ask for access at https://huggingface.co/{source}, then run `hf auth login`."
        copy = "pass a folder" if record.name == source else f"write {record.name}:weights=FOLDER"
        if isinstance(error, GatedRepoError):
            raise WeightsError(f"{source} is gated. {ask} If you have a copy, {copy}.") from None
        way_out = (
            f"It is gated. {ask} If you have a copy," if record.gated else "Check the id and the network, or"
        )
        raise WeightsError(f"Cannot download {source} ({describe(error)}). {way_out} {copy}.") from None
    if not _is_complete(folder := Path(paths[-1]).parent, own_weights):
        raise WeightsError(f"{source} holds no PyTorch weights.")
    return folder
