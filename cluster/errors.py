"""The error for a cluster that cannot do what was asked."""


class ClusterError(Exception):
    """The message names the cause and the remedy."""
