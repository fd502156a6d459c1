"""Training that repeats to the bit on a GPU, whose quickest kernels add in no fixed order."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from histozoo.api.errors import describe


def repeatably[B](model: nn.Module, train: Callable[[], B]) -> B:
    """A model with an operation that cannot repeat fails in its first step. It starts again, with a warning.

    PyTorch's `warn_only` would not do: it also leaves attention to its unrepeatable kernels.
    """
    statistics = [each.clone() for each in model.buffers()]
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    settings: Any = torch.utils.deterministic
    filled = settings.fill_uninitialized_memory
    try:
        torch.use_deterministic_algorithms(True)
        settings.fill_uninitialized_memory = False  # it would cost a kernel for each new tensor
        return train()
    except RuntimeError as error:
        if "use_deterministic_algorithms" not in str(error):
            raise
        cause = describe(error).removeprefix("RuntimeError: ").partition(", but you set")[0]
        logging.getLogger("histozoo").warning("This training will not repeat exactly: %s.", cause)
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        settings.fill_uninitialized_memory = filled
    model.zero_grad()
    for buffer, before in zip(model.buffers(), statistics, strict=True):
        buffer.copy_(before)
    return train()
