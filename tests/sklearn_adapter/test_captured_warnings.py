"""Errors and warnings inside fits become messages of the right category."""

import pickle
import warnings

from stabviz.exceptions import ApproximateSearchWarning, EstimatorWarning
from stabviz.sklearn_adapter.fitting import build_failure_messages, build_warning_messages, try_call


def run_with_warnings(*categories):
    def emit_warnings():
        for category in categories:
            warnings.warn("cell value", category, stacklevel=1)
        return 1

    # Results return from worker processes by pickle.
    return pickle.loads(pickle.dumps(try_call(emit_warnings)))


def test_stabviz_warning_keeps_its_category_after_another_warning():
    results = [
        run_with_warnings(RuntimeWarning, UserWarning),
        run_with_warnings(DeprecationWarning),
        run_with_warnings(RuntimeWarning, ApproximateSearchWarning),
    ]
    messages = build_warning_messages("Model", results, "folds")
    assert [message.category for message in messages] == [EstimatorWarning, ApproximateSearchWarning]
    assert "2 of 3" in messages[0]
    assert "1 of 3" in messages[1]
    assert all("cell value" in message and "cell value" not in message.page_text for message in messages)


def test_failure_is_an_estimator_warning():
    (message,) = build_failure_messages("Model", [run_with_warnings(), try_call(lambda: 1 / 0)], "folds")
    assert message.category is EstimatorWarning
    assert "1 of 2" in message
