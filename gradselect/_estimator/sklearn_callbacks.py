"""scikit-learn's own callbacks (``set_callbacks``, from version 1.9), which see each step as a subtask of the fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Callable) -> Callable:
        return method


@contextmanager
def step_listeners(estimator: Any, X: Any, y: Any) -> Iterator[list[Callable]]:
    if not getattr(estimator, "_skl_callbacks", None):
        yield []
        return
    context = estimator._init_callback_context(max_subtasks=None).call_on_fit_task_begin(estimator=estimator, X=X, y=y)

    def report(record: dict[str, Any]) -> bool:
        step = context.subcontext(task_name="step").call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        return step.call_on_fit_task_end(estimator=estimator, X=X, y=y)

    yield [report]
    context.call_on_fit_task_end(estimator=estimator, X=X, y=y, reconstruction_attributes={})
