"""The keys of stored histories, which every release must spell alike."""

from study.core import history
from study.core.metrics import REGISTRY, of_risk
from study.core.plan import Goal
from study.core.specification import Component, Risk

STORED = {
    "epoch": [0, 1, 2],
    "val_loss": [3, 2, 1],
    "learned_theta": [0, 0.1, 0.2],
    "grad_norm": [None, 5, 4],
    **{f"{split}:abc": [9, 8, 7] for split in ("train", "val", "test")},
    "val:balanced_acc": [0.1, 0.2, 0.3],
}


def goal(label, key):
    return Goal(epochs=2, requested=(of_risk(label, Risk(key=key, criterion=Component("cvar"))),))


def test_a_risk_is_found_by_its_definition_under_any_label():
    assert history.from_stored(STORED, goal("renamed", "abc"))["val_renamed"] == [9, 8, 7]
    assert history.is_measured(STORED, {}, history.stored_keys(goal("renamed", "abc"))["val_renamed"], 1)
    assert "val_tail" not in history.from_stored(STORED, goal("tail", "another"))
    assert not history.is_measured(STORED, {}, history.stored_keys(goal("tail", "another"))["val_tail"], 1)


def test_a_requested_metric_is_stored_under_its_split_and_name():
    wanted = Goal(epochs=2, requested=(REGISTRY["balanced_acc"],))
    assert history.to_stored({"val_balanced_acc": [1], "val_acc": [2]}, wanted) == {
        "val:balanced_acc": [1],
        "val_acc": [2],
    }


def test_a_resumed_history_has_only_what_goes_on_being_measured():
    resumed = history.to_resume(STORED, Goal(epochs=5), epoch=1)
    assert resumed == {"epoch": [0, 1], "val_loss": [3, 2], "learned_theta": [0, 0.1]}
