"""The ways in which training fails."""

from data_prep.errors import RunFailed


class Diverged(RunFailed):
    """Training stopped because the loss or the weights were no longer finite."""


class StorageFailed(RunFailed):
    """Checkpoints cannot be kept, or had back, whatever the recipe."""
