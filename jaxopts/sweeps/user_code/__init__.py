"""Checks and fingerprints the user's code, and takes it to the workers."""

from jaxopts.discovery.shared.traits import traits

__all__ = ["traits"]
