"""An OpenVINO graph in 8 bits, through NNCF."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from numpy.lib.stride_tricks import sliding_window_view

from histozoo.api.contracts import Array, Image
from histozoo.engine import hardware
from histozoo.engine.probe import straying
from histozoo.engine.with_openvino import GRAPH, save_graph

_MOST_INPUTS = 1152  # of one filter. Larger ones are deep in a network, with too few places to learn from
_PLACES = 24  # along a side of each map
# In ResNet-50 one early layer, whose inputs nearly cancel, makes a third of the error.
_GOOD_ENOUGH, _FIRST_LAYERS = 0.22, 5
_SMOOTHING = 0.6  # NNCF's 0.95 more than doubled DINOv2's error on tissue


def quantise(source: Path, target: Path, images: Sequence[Image], others: Sequence[Image]) -> None:
    """Both are folders. `images` calibrate and `others` choose among attempts. All have the graph's size."""
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF has it look for CUDA
    import nncf
    from nncf.quantization import advanced_parameters as advanced
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    nncf.set_log_level(logging.ERROR)
    graph = ov.Core().read_model(source / GRAPH)
    shape = list(graph.input().shape)
    batches, checks = (list(np.resize(own, (-(-len(own) // shape[0]), *shape))) for own in (images, others))
    attends = any(op.get_type_name() in ("ScaledDotProductAttention", "Softmax") for op in graph.get_ops())
    overflows = hardware.cpu_overflows_int8()  # NNCF then halves the range of the weights
    if not attends:
        reference = _features(graph, checks)
        _round_filters(graph, batches, 63.5 if overflows else 127)
    settings = advanced.AdvancedQuantizationParameters(
        overflow_fix=advanced.OverflowFix.ENABLE if overflows else advanced.OverflowFix.DISABLE,
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
        smooth_quant_alphas=advanced.AdvancedSmoothQuantParameters(matmul=_SMOOTHING),
    )

    def attempt(*kept: str) -> Any:
        """With those layers left in floating point."""
        with redirect_stdout(io.StringIO()):  # its progress bars have no switch
            return nncf.quantize(
                graph,
                nncf.Dataset(batches),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(batches),
                model_type=nncf.ModelType.TRANSFORMER if attends else None,
                ignored_scope=nncf.Scope(names=list(kept)),
                advanced_parameters=settings,
            )

    def error(made: Any) -> float:
        return straying(_features(made, checks), reference) or np.inf

    best = attempt()
    if not attends and (least := error(best)) > _GOOD_ENOUGH:
        least *= 0.9  # a layer in floating point must be worth its time
        for op in _convolutions(graph)[:_FIRST_LAYERS]:
            if (by := error(made := attempt(op.get_friendly_name()))) < least:
                least, best = by, made
    save_graph(best, target)


def _convolutions(graph: Any) -> list[Any]:
    return [op for op in graph.get_ordered_ops() if op.get_type_name() == "Convolution"]


def _compiled(graph: Any) -> Any:
    return ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def _features(graph: Any, batches: Sequence[Array]) -> Array:
    compiled = _compiled(graph)
    return np.concatenate([compiled(batch)[0] for batch in batches])


def _round_filters(graph: Any, batches: Sequence[Array], levels: float) -> None:
    """Puts them on the levels that NNCF will choose. Plain rounding was ResNet-50's main error."""
    layers = [
        op
        for op in _convolutions(graph)
        if op.input_value(1).get_node().get_type_name() == "Constant"
        and len(shape := list(op.input(1).get_shape())) == 4
        and np.prod(shape[1:]) <= _MOST_INPUTS
    ]
    if not layers:
        return
    tapped = ov.Model([op.input_value(0) for op in layers], graph.get_parameters())
    compiled = _compiled(tapped)
    filters = [op.input_value(1).get_node().get_data() for op in layers]
    moments: list[Any] = [0] * len(layers)
    for batch in batches:
        inputs = compiled(batch)
        for at, own in enumerate(filters):
            maps = inputs[at]
            maps = np.pad(
                maps, [(0, 0), (0, 0), *((0, n) for n in np.subtract(own.shape, maps.shape)[2:].clip(0))]
            )
            windows = sliding_window_view(maps, own.shape[2:], (2, 3))
            step = max(1, windows.shape[2] // _PLACES)
            rows = windows[:, :, ::step, ::step].transpose(0, 2, 3, 1, 4, 5).reshape(-1, own[0].size)
            moments[at] += (rows := rows.astype(float)).T @ rows
    for op, own, moment in zip(layers, filters, moments, strict=True):
        rounded = (
            round_together(own.reshape(len(own), -1), moment, levels).reshape(own.shape).astype(own.dtype)
        )
        op.input(1).replace_source_output(ov.opset13.constant(rounded).output(0))


def round_together(weights: Array, moment: Array, levels: float = 127) -> Array:
    """Each row to whole steps of its largest weight over `levels`, so that later weights make up for errors.

    `moment` is that of the inputs, X'X. Frantar et al., GPTQ, arXiv:2210.17323.
    """
    rounded, errors = weights.astype(float), np.zeros(weights.shape)
    steps, largest = abs(rounded).max(axis=1).clip(1e-30) / levels, abs(rounded).argmax(axis=1)
    damped = moment + np.eye(len(moment)) * (1e-4 * moment.diagonal().mean() + 1e-12)
    upper = np.linalg.cholesky(np.linalg.inv(damped)).T
    for at in range(len(moment)):
        wanted = rounded[:, at] - errors[:, :at] @ upper[:at, at]
        nearest = (wanted / steps).round().clip(-int(levels), int(levels)) * steps
        rounded[:, at] = np.where(largest == at, rounded[:, at], nearest)  # it sets the step
        errors[:, at] = (wanted - rounded[:, at]) / upper[at, at]
    return rounded
