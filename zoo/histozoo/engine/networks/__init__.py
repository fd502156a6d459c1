"""Blueprints as torch modules. Importing this package imports torch."""

from histozoo.engine.networks.build import build, loader_for, state_digest

__all__ = ["build", "loader_for", "state_digest"]
