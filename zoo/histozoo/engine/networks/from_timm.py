"""timm models from a folder."""

import inspect
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from histozoo.api.contracts import offer
from histozoo.api.errors import InputError
from histozoo.api.records import Backbone
from histozoo.engine.blueprint import choose_stages
from histozoo.engine.networks.checkpoints import load_weights, read_state, refuse_spare, require
from histozoo.engine.networks.encoder import Loaded, Output, channels_first
from histozoo.engine.weights import read_config, weights_file


def load_timm(folder: Path, record: Backbone, pretrained: bool) -> Loaded:
    if record.model_type:
        raise InputError(f"{record.source} is a timm model, and {record.name} is one of transformers'.")
    config = read_config(folder / "config.json")
    name, stated = f"local-dir:{folder}", config.get("pretrained_cfg", config)
    if config.keys() == {"architecture"}:  # timm's registry has the rest
        name = config["architecture"]
        stated = vars(timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg())
    size = {"img_size": record.size_px} if stated.get("fixed_input_size") and record.size_px else {}
    model = timm.create_model(name, **size | _arguments(record) | {"num_classes": 0})
    if pretrained and record.weights:
        load_weights(model, record.weights)
    elif pretrained:
        _load_all(model, folder, record)
    own = model.pretrained_cfg
    preprocessing = own | {"size_px": own["input_size"][-1]}

    if not record.stages:
        return Loaded(model, _pooled if record.pooling == "default" else _unpooled, preprocessing)
    stages = choose_stages(record.stages, len(model.feature_info))
    return Loaded(model, lambda model, images: _intermediates(model, images, stages), preprocessing)


def _arguments(record: Backbone) -> dict[str, Any]:
    arguments = dict(record.timm_args)
    for key, name in record.timm_args.items():
        if key.endswith("_layer") and isinstance(name, str) and name[:1].isupper():  # timm reads the others
            arguments[key] = getattr(nn, name, None) or getattr(timm.layers, name, None)
            if not arguments[key]:
                raise InputError(f"{record.name}: {key}={name} is in neither torch.nn nor timm.layers.")
    return arguments


def _load_all(model: Any, folder: Path, record: Backbone) -> None:
    """With no classifier, timm's `pretrained=True` leaves missing layers random and drops spare ones."""

    def check(_: Any, keys: Any) -> None:
        require(keys.missing_keys, record.source)
        way_out = " Use a name from `histozoo list backbones`, or a record with the timm_args of its card."
        refuse_spare(model, keys.unexpected_keys, record.source, way_out)

    file = weights_file(folder)  # left to itself, timm might read another than the one that was hashed
    own = model.pretrained_cfg | {"source": "", "file": str(file), "custom_load": False}
    if file.suffix == ".bin":
        own["state_dict"] = read_state(file)  # timm would copy it whole
    with model.register_load_state_dict_post_hook(check):
        adapt = getattr(inspect.getmodule(model), "checkpoint_filter_fn", None)  # resizes position embeddings
        timm.models.load_pretrained(model, own, num_classes=0, filter_fn=adapt, strict=False)


def _pooled(model: Any, images: Tensor) -> list[Output]:
    values = model(images)
    return [Output(values) if values.ndim == 2 else _split(model, values)]


def _unpooled(model: Any, images: Tensor) -> list[Output]:
    return [_split(model, model.forward_features(images))]


def _split(model: Any, values: Tensor) -> Output:
    if values.ndim == 4:
        return Output(channels_first(model, values))
    token = values[:, 0] if _has_class_token(model) else None
    return Output(values[:, getattr(model, "num_prefix_tokens", 0) :], token)


def _has_class_token(model: Any) -> bool:
    return getattr(model, "cls_token", None) is not None


def _intermediates(model: Any, images: Tensor, stages: list[int]) -> list[Output]:
    extras = offer(model.forward_intermediates, return_prefix_tokens=_has_class_token(model))
    found = model.forward_intermediates(
        images, indices=stages, stop_early=True, intermediates_only=True, **extras
    )
    return [Output(out[0], out[1][:, 0]) if isinstance(out, tuple) else Output(out) for out in found]
