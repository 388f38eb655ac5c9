"""What watches the training loop: the time limit, the progress bar, and the user's own functions.

The checkpoint is a callback too, and has its own module.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from gradselect._gates.run import FullPass, Record, Run, cumulative_record
from gradselect._utils.display import progress_bar

# A fit is a sequence of stages. Both kinds have a name, a number of steps, a record of each, and a state to store.
Stage = Run | FullPass


class Callback:
    """The hooks that the trainer calls. Each does nothing, unless a subclass overrides it."""

    def on_start(self, stage: Stage) -> None:
        """Act before a stage's first step."""

    def on_step(self, stage: Stage) -> None:
        """Act after a step, whose record is the last of ``stage.records``."""

    def on_end(self) -> None:
        """Act after the stage has ended or failed."""

    def wants_stop(self) -> bool:
        """Tell whether all training should stop now."""
        return False


class TimeLimit(Callback):
    """Stops the training at a deadline, by ``time.monotonic``. ``cut_short`` then tells whether it did."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self.cut_short = False

    def wants_stop(self) -> bool:
        self.cut_short = time.monotonic() >= self._deadline
        return self.cut_short


class ProgressBar(Callback):
    """Shows a bar for each stage, with the number of columns that are left."""

    def on_start(self, stage: Stage) -> None:
        self._bar = progress_bar(desc=stage.name, total=stage.n_steps, initial=stage.step, unit="step")

    def on_step(self, stage: Stage) -> None:
        self._bar.set_postfix(columns=stage.records[-1]["live_columns"], refresh=False)
        self._bar.update()

    def on_end(self) -> None:
        self._bar.close()


class Listeners(Callback):
    """Calls the user's functions with each step's record. One that returns ``True`` stops the training."""

    def __init__(self, functions: Sequence[Callable[[Record], object]]) -> None:
        self._functions = functions
        self._latest: Record | None = None  # with the running totals of all stages so far
        self._was_asked_to_stop = False

    def on_start(self, stage: Stage) -> None:
        for record in stage.records:  # Steps from before a resume count, but aren't shown again.
            self._latest = cumulative_record(self._latest, record)

    def on_step(self, stage: Stage) -> None:
        self._latest = cumulative_record(self._latest, stage.records[-1])
        for function in self._functions:
            answer = function(dict(self._latest))
            if answer is True or answer is np.True_:  # Not any true value: a logger may return a count of bytes.
                self._was_asked_to_stop = True

    def wants_stop(self) -> bool:
        return self._was_asked_to_stop
