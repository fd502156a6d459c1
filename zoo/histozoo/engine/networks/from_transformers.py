"""transformers vision models from a folder. Code that comes with a model runs only if the user trusts it."""

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
import transformers
from torch import Tensor

from histozoo.api.contracts import offer
from histozoo.api.errors import WeightsError
from histozoo.api.records import Backbone
from histozoo.engine.blueprint import choose_stages
from histozoo.engine.networks.checkpoints import read_state, refuse_shapes, refuse_spare, require
from histozoo.engine.networks.encoder import Loaded, Output
from histozoo.engine.weights import own_classes, read_config, states_preprocessing, untrusted


def load_transformers(folder: Path, trusted: bool, record: Backbone, pretrained: bool) -> Loaded:
    transformers.logging.set_verbosity_error()  # its report of unused classifier weights is checked below
    # Its `disable_progress_bar` would also hide the hub's downloads.
    transformers.logging.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | {"disable": True}))
    if record.timm_args:
        raise WeightsError(f"{record.source} is a transformers model, and {record.name} is one of timm's.")
    config, architecture = _classes(folder, trusted, record)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # masked autoencoders hide random tokens even in eval mode
    if pretrained:
        # from_pretrained renames a checkpoint's keys, which load_state_dict would not.
        own = {"state_dict": read_state(record.weights)} if record.weights else {}
        model, report = architecture.from_pretrained(
            None if own else folder,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # its own error points to the report that is not shown
            **own,
        )
        refuse_shapes(sorted(name for name, *_ in report["mismatched_keys"]), record.weights or record.source)
        missing = sorted(report["missing_keys"])
        spare = [name.removeprefix(f"{model.base_model_prefix}.") for name in report["unexpected_keys"]]
    else:
        model, missing, spare = architecture(config).float(), [], []
    if hasattr(getattr(model, "pooler", None), "dense"):
        # BERT's pooler: ViT checkpoints lack it, or hold it untrained.
        model.pooler, missing = None, [name for name in missing if not name.startswith("pooler.")]
    require(missing, record.weights or record.source)
    refuse_spare(model, spare, record.weights or record.source)
    model = getattr(model, "vision_model", model)
    has_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in model.named_parameters())
    extras = offer(model.forward, interpolate_pos_encoding=True) if record.size_px else {}

    def outputs(model: Any, images: Tensor) -> list[Output]:
        result = model(pixel_values=images, output_hidden_states=bool(record.stages), **extras)
        if record.stages:
            states = [
                result.hidden_states[at] for at in choose_stages(record.stages, len(result.hidden_states))
            ]
        elif record.pooling == "default" and getattr(result, "pooler_output", None) is not None:
            return [Output(result.pooler_output.flatten(1))]
        else:
            states = [result.last_hidden_state]
        if not has_token:
            return [Output(state) for state in states]
        n_patches = (images.shape[-1] // model.config.patch_size) ** 2  # the rest: class token, registers
        return [Output(state[:, -n_patches:], state[:, 0]) for state in states]

    return Loaded(
        model, outputs, {} if states_preprocessing(record) else _preprocessing(folder, model, record)
    )


def _classes(folder: Path, trusted: bool, record: Backbone) -> tuple[Any, Any]:
    """The configuration, and the class that builds a model from it."""
    own, stated = own_classes(folder), read_config(folder / "config.json")
    if own and trusted:
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=True)
            if "AutoModel" in own:
                return config, get_class_from_dynamic_module(own["AutoModel"], folder)
        except ImportError as error:
            way_out = " Leave trust_remote_code out." if record.model_type else ""
            raise WeightsError(
                f"The code of {record.source} does not run with transformers {transformers.__version__} "
                f"and the packages here ({error}).{way_out}"
            ) from error
    elif record.model_type:
        values = {key: value for key, value in stated.items() if key not in ("model_type", "auto_map")}
        config = transformers.CONFIG_MAPPING[record.model_type].from_dict(values)
    elif own and not _is_in_transformers(stated):
        raise untrusted(record)
    else:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return config, transformers.MODEL_MAPPING[type(config)]


def _is_in_transformers(stated: dict[str, Any]) -> bool:
    """A model may give the type that it was derived from, whose class would compute something else."""
    classes = stated.get("architectures") or []
    is_known = stated.get("model_type") in transformers.CONFIG_MAPPING
    return is_known and bool(classes) and all(hasattr(transformers, name) for name in classes)


def _preprocessing(folder: Path, model: Any, record: Backbone) -> dict[str, Any]:
    size_px = getattr(model.config, "image_size", None)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except OSError:  # none was saved: the options have to say
        return {"size_px": size_px}
    own = processor.to_dict()
    size = (own.get("do_center_crop") and own.get("crop_size")) or own.get("size") or {}
    mean, std = (
        (own.get("image_mean"), own.get("image_std")) if own.get("do_normalize", True) else ([0.0], [1.0])
    )
    if mean and std and not (record.mean and record.std) and not _only_normalises(processor, mean, std):
        raise WeightsError(
            f"{record.source} scales or orders its colours in a way that its mean and std do not tell. "
            "Give both as options, for RGB from 0 to 1, or wrap it in a plugin."
        )
    return {
        "size_px": size.get("height") or size.get("shortest_edge") or size_px,
        "mean": mean,
        "std": std,
        "interpolation": PIL.Image.Resampling(own.get("resample", 3)).name.lower(),
    }


def _only_normalises(processor: Any, mean: Any, std: Any) -> bool:
    """MobileViT's also turns RGB into BGR, and EfficientNet's divides by its std twice."""
    colour = (200, 120, 40)
    pixels = processor(PIL.Image.new("RGB", (64, 64), colour), return_tensors="np")["pixel_values"]
    return np.allclose(np.median(pixels, (-2, -1)), (np.divide(colour, 255) - mean) / std, atol=0.03)
