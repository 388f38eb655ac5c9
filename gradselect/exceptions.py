"""The warnings and errors that gradselect raises, beside ``ValueError`` and ``TypeError`` for bad input."""

__all__ = ["GradSelectWarning", "LeakWarning", "NoSignalWarning", "PeerError", "TimeOrderWarning", "WorkerError"]


class GradSelectWarning(UserWarning):
    """The fit succeeded, but made a choice or met a limit that you should know of.

    All of gradselect's warnings are of this class or a subclass, so one filter covers them.

    Examples
    --------
    >>> import warnings
    >>> from gradselect.exceptions import GradSelectWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", GradSelectWarning)  # a fit in this block raises instead of warning
    """


class NoSignalWarning(GradSelectWarning):
    """The fit found no evidence that any column is related to the target.

    With ``n_features="auto"``, no set of columns predicted held-out rows better than chance, and one column is kept all
    the same. In a ``GradientFeatureSelectorFDR``, no column was a discovery.
    """


class LeakWarning(GradSelectWarning):
    """A column may give the target away, in a way that won't be available when you predict.

    Either the column predicts the target almost perfectly on its own, or it holds the target's means over these same
    rows. If it was made from the target, or recorded after it, drop it and fit again.
    """


class TimeOrderWarning(GradSelectWarning):
    """The rows look ordered in time, so columns that only share a trend with the target were moved back.

    No ``timestamps`` were given, so the order of the rows was taken for time. Pass ``timestamps`` to confirm that, or
    ``timestamps=False`` if the order means nothing.
    """


class WorkerError(RuntimeError):
    """A worker process that loads batches raised an error, died or stopped answering.

    Workers exist only if ``num_workers`` is above 0. The selector's ``timeout`` says how long to wait for one.
    """


class PeerError(RuntimeError):
    """Another process of a distributed fit died or stopped answering.

    The selector's ``timeout`` says how long to wait for one. With a ``checkpoint``, the fit can be started again and
    resumes where it was.
    """
