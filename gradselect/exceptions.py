"""The warnings and errors that gradselect raises, beside ``ValueError`` and ``TypeError`` for bad input."""

__all__ = ["GradSelectWarning", "LeakWarning", "NoSignalWarning", "PeerError", "TimeOrderWarning", "WorkerError"]


class GradSelectWarning(UserWarning):
    """The fit succeeded, but made a choice or met a limit that you should know of."""


class NoSignalWarning(GradSelectWarning):
    """No set of columns predicted held-out rows better than chance, or no column was a discovery."""


class LeakWarning(GradSelectWarning):
    """One column predicts the target almost perfectly, so it may hold it."""


class TimeOrderWarning(GradSelectWarning):
    """No ``timestamps`` were given, the rows drift in their own order, and that order moved some columns back."""


class WorkerError(RuntimeError):
    """A worker process that loads batches raised, died or stopped answering."""


class PeerError(RuntimeError):
    """Another process of a distributed fit died or stopped answering."""
