"""The selection of the best epoch."""

import numpy as np
import pytest

from experiments.training import BestSoFar, select_best_stage


@pytest.mark.parametrize("smoothing", [0, 1, 3])
def test_best_epoch_maximizes_smoothed_curve(smoothing):
    rng = np.random.default_rng(smoothing)
    for _ in range(50):
        curve, tracker = rng.integers(0, 4, 12) / 4, BestSoFar(3, smoothing)
        for count, value in enumerate(curve, 1):
            tracker.offer(f"model {count}", value)
            windows = [
                curve[:count][max(index - smoothing, 0) : index + smoothing + 1]
                for index in range(count)
            ]
            expected = np.argmax([window.mean() for window in windows]) + 1
            assert (tracker.epoch, tracker.model) == (expected, f"model {expected}")
            assert tracker.stalled == (count - expected >= 3)


def test_last_stage_is_kept_without_validation():
    tracker = select_best_stage("abcdef", lambda stage: None, epochs=4, patience=1)
    assert (tracker.model, tracker.epoch, tracker.value) == ("d", 4, None)
