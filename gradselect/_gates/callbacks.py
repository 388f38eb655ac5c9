"""What watches the loop: the time limit, the progress bar, and the user's own functions."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from gradselect._gates.full_pass import FullPass
from gradselect._gates.run import Record, Run, cumulative_record
from gradselect._utils.display import progress_bar

Stage = Run | FullPass


class Callback:
    minds_order = True  # whether runs must come one at a time

    def on_start(self, run: Stage) -> None:
        """A run begins."""

    def on_step(self, run: Stage) -> None:
        """A step has ended."""

    def on_end(self) -> None:
        """The run has ended, or failed."""

    def wants_stop(self) -> bool:
        return False


class TimeLimit(Callback):
    minds_order = False

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline  # by time.monotonic
        self.cut_short = False

    def wants_stop(self) -> bool:
        self.cut_short = time.monotonic() >= self._deadline
        return self.cut_short


class ProgressBar(Callback):
    def on_start(self, run: Stage) -> None:
        self._bar = progress_bar(desc=run.stage, total=run.n_steps, initial=run.step, unit="step")

    def on_step(self, run: Stage) -> None:
        self._bar.set_postfix(columns=run.records[-1]["live_columns"], refresh=False)
        self._bar.update()

    def on_end(self) -> None:
        self._bar.close()


class Listeners(Callback):
    """Calls the user's functions with each step's record. One that returns ``True`` stops the training."""

    def __init__(self, functions: Sequence[Callable[[Record], object]]) -> None:
        self._functions, self._stop = functions, False
        self.minds_order = bool(functions)
        self._total: Record | None = None

    def on_start(self, run: Stage) -> None:
        for record in run.records:  # steps from before a resume
            self._total = cumulative_record(self._total, record)

    def on_step(self, run: Stage) -> None:
        self._total = cumulative_record(self._total, run.records[-1])
        for function in self._functions:
            answer = function(dict(self._total))
            self._stop |= answer is True or answer is np.True_

    def wants_stop(self) -> bool:
        return self._stop
