"""The warnings and errors that gradselect raises, beside ``ValueError`` and ``TypeError`` for bad input."""

__all__ = ["GradSelectWarning", "NoSignalWarning", "PeerError", "WorkerError"]


class GradSelectWarning(UserWarning):
    """The fit succeeded, but made a choice or met a limit that you should know of."""


class NoSignalWarning(GradSelectWarning):
    """No set of columns predicted held-out rows better than chance."""


class WorkerError(RuntimeError):
    """A worker process that loads batches raised, died or stopped answering."""


class PeerError(RuntimeError):
    """Another process of a distributed fit died or stopped answering."""
