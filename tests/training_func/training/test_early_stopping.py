import pytest

from dragoman.training_func.training.early_stopping import EarlyStopping


def record_scores(early_stopping, scores, first_step=1):
    return [early_stopping.record_score(step, score, loss=1.0) for step, score in enumerate(scores, first_step)]


def test_best_score_and_counter_survive_resume():
    interrupted, resumed = EarlyStopping(patience=2), EarlyStopping(patience=2)
    assert record_scores(interrupted, [10, 20]) == [True, True]
    resumed.load_state_dict(interrupted.state_dict())
    assert record_scores(resumed, [15], first_step=3) == [False]
    assert (resumed.best_step, resumed.best_value, resumed.should_stop()) == (2, 20, False)
    interrupted.load_state_dict(resumed.state_dict())
    assert record_scores(interrupted, [20], first_step=4) == [False]
    assert interrupted.should_stop()
    interrupted.reset_counter()
    assert (interrupted.best_step, interrupted.should_stop()) == (2, False)


@pytest.mark.parametrize(("patience", "expected"), [(None, False), (2, True), (3, False)])
def test_counter_starts_at_latest_best(patience, expected):
    early_stopping = EarlyStopping(patience)
    record_scores(early_stopping, [10, 5, 20, 15, 15])
    assert early_stopping.should_stop() == expected


def test_loss_breaks_ties_at_zero_and_any_positive_score_wins():
    early_stopping = EarlyStopping(None)
    assert [early_stopping.record_score(1, 0, loss) for loss in (3, 2, 50, 0)] == [True, True, False, True]
    assert early_stopping.record_score(2, 1e-10, loss=99)


@pytest.mark.parametrize(("score", "is_best"), [(30, True), (1, False)])
def test_average_does_not_change_counter(score, is_best):
    early_stopping = EarlyStopping(patience=1)
    record_scores(early_stopping, [20, 10])
    assert early_stopping.record_score(2, score, 1.0, is_average=True) == is_best
    assert (early_stopping.best_is_average, early_stopping.validations_since_best) == (is_best, 1)


def test_any_score_replaces_reset_best():
    early_stopping = EarlyStopping(patience=1)
    record_scores(early_stopping, [20, 10])
    early_stopping.reset_best(2)
    assert (early_stopping.best_step, early_stopping.should_stop()) == (2, False)
    assert early_stopping.record_score(3, -5, loss=5)
