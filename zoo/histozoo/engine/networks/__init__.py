"""Blueprints as torch modules. Importing this package imports torch."""

from histozoo.engine.networks.build import build, loader_for, state_digest
from histozoo.engine.networks.encoder import Encoder

__all__ = ["Encoder", "build", "loader_for", "state_digest"]
