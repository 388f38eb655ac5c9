"""What watches the loop: the history, the time limit and the progress bar."""

import time
from typing import Any

Record = dict[str, Any]


class Callback:
    def on_start(self, stage: str, steps: int) -> None:
        """A ranking of at most ``steps`` steps begins."""

    def on_step(self, record: Record) -> None:
        """A step has ended."""

    def on_end(self) -> None:
        """The ranking has ended, or failed."""

    def wants_stop(self) -> bool:
        return False


class History(Callback):
    def __init__(self) -> None:
        self.records: list[Record] = []
        self._start = time.perf_counter()

    def on_start(self, stage: str, steps: int) -> None:
        self._rows_before = self.records[-1]["rows_seen"] if self.records else 0

    def on_step(self, record: Record) -> None:
        totals = {
            "step": len(self.records),
            "rows_seen": self._rows_before + record["rows_seen"],
            "seconds": time.perf_counter() - self._start,
        }
        self.records.append(record | totals)


class TimeLimit(Callback):
    def __init__(self, seconds: float | None) -> None:
        self._deadline = float("inf") if seconds is None else time.monotonic() + seconds
        self.cut_short = False

    def wants_stop(self) -> bool:
        self.cut_short = time.monotonic() >= self._deadline
        return self.cut_short


class ProgressBar(Callback):
    def on_start(self, stage: str, steps: int) -> None:
        from tqdm.auto import tqdm

        class Bar(tqdm):
            monitor_interval = 0  # tqdm's monitor thread would outlive the fit, and threads make forking unsafe

        self._bar = Bar(desc=stage, total=steps, unit="step")

    def on_step(self, record: Record) -> None:
        self._bar.set_postfix(columns=record["live_columns"], refresh=False)
        self._bar.update()

    def on_end(self) -> None:
        self._bar.close()
