"""From a study file through a worker to the store and back, without Ray."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import search_spaces
from study.checks.estimate import _start_seconds, estimate
from study.core.errors import StudyError
from study.core.records import Outcome
from study.execution import attempt
from study.execution.rerun import rerun
from study.execution.worker import DeviceBroken
from study.learners import machine
from study.learners.cohorts import graphs
from study.learners.cohorts.batched import BatchedStack
from study.learners.cohorts.cohort import Cohort
from study.learners.fast import paths
from study.learners.gradient import GradientLearner
from study.planning.planner import prepare
from study.store.store import Store
from tests.in_process import run_worker

FILE = {
    "name": "s",
    "dataset": "digits",
    "model": {"hidden": 8},
    "seeds": 1,
    "epochs": 5,
    "methods": {"cvar": {"beta": 0.5}},
}
FOUR = {"cvar": {"beta": [0.1, 0.2, 0.3, 0.4]}}


class Study:
    def __init__(self, folder, **changes):
        self.prepared, self.store = prepare(search_spaces.load(FILE | changes)), Store(folder)
        self.plan = self.prepared.plan

    def run(self, stop_after=None, room=1e9, checkpoint_seconds=0):
        """`stop_after` is how many times the worker is told that its work is wanted."""
        answers = iter(range(stop_after or 10**6, 0, -1))
        run_worker(self.prepared, self.store, lambda: bool(next(answers, 0)), room, checkpoint_seconds)
        return self

    def records(self, index=0):
        return self.store.records(self.plan.trials[index].training)

    def outcome(self, index=0):
        return Outcome.of(self.records(index), self.plan.goal)

    def curve(self, index=0):
        history = self.outcome(index).history
        names = [name for name in history if name != "time"]
        return {epoch: {name: history[name][row] for name in names} for row, epoch in enumerate(history["epoch"])}

    def statuses(self):
        return [[record.status for record in self.records(index)] for index in range(len(self.plan.trials))]

    def rerun(self):
        return rerun(self.plan.trials[0], self.plan.goal, self.outcome(), None)


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.fixture
def stacks(monkeypatch):
    """Makes the CPU choose stacks, and lists the size of each cohort."""
    sizes, start = [], Cohort.__init__
    monkeypatch.setattr(paths, "choose", lambda *_: ("batched",))
    monkeypatch.setattr("study.learners.gradient.choose", paths.choose)
    monkeypatch.setattr(Cohort, "__init__", lambda self, each: sizes.append(len(each)) or start(self, each))
    return sizes


def test_a_training_that_starts_again_for_a_new_metric_keeps_its_paths_and_numbers(tmp_path, monkeypatch):
    monkeypatch.setenv(paths.SKIP_VARIABLE, "folded direct thresholds")
    before = Study(tmp_path).run().curve()
    monkeypatch.delenv(paths.SKIP_VARIABLE)
    again = Study(tmp_path, gradient_norm=True).run()
    assert again.statuses() == [["complete", "complete"]]
    assert again.outcome().environment["paths"] == "plain"
    assert {epoch: {name: row[name] for name in before[epoch]} for epoch, row in again.curve().items()} == before


def test_evaluating_less_often_leaves_the_same_rows_and_any_gaps_rerun(tmp_path):
    dense, sparse = Study(tmp_path / "a").run(), Study(tmp_path / "b", evaluate_every=2).run()
    assert sparse.curve() == {epoch: dense.curve()[epoch] for epoch in (0, 2, 4, 5)}
    assert sparse.outcome().environment["paths"] == "folded direct thresholds"
    extended = Study(tmp_path / "b", evaluate_every=2, epochs=7).run()
    assert list(extended.curve()) == [0, 2, 4, 5, 6, 7]
    assert extended.curve()[7] == Study(tmp_path / "a", epochs=7).run().curve()[7]
    assert extended.rerun().identical


def test_divergence_is_caught_in_an_epoch_that_is_not_evaluated(tmp_path):
    study = Study(tmp_path, evaluate_every=5, optimizer={"lr": 1e30}).run()
    assert (study.outcome().status, study.records()[0].diverged_in, list(study.curve())) == ("diverged", 1, [0])
    assert study.rerun().identical
    assert rerun(study.plan.trials[0], study.plan.goal, replace(study.outcome(), record=None), None).identical


def test_a_stop_between_evaluations_resumes_and_reruns_under_a_schedule(tmp_path):
    changes = {"evaluate_every": 2, "gradient_norm": True, "optimizer": {"name": "adam", "schedule": "cosine"}}
    broken = Study(tmp_path / "a", **changes).run(stop_after=3)
    assert (broken.records()[0].checkpoints[-1].epoch, list(broken.curve())) == (3, [0, 2])
    assert broken.rerun().identical
    assert broken.run().curve() == Study(tmp_path / "b", **changes).run().curve()
    assert broken.statuses() == [["pending", "complete"]]
    assert [row["grad_norm"] is None for row in broken.curve().values()] == [True, False, False, False]


def test_a_gradient_norm_with_a_stretch_missing_is_measured_again(tmp_path):
    Study(tmp_path, gradient_norm=True, epochs=1).run()
    Study(tmp_path, epochs=2).run()
    assert None not in Study(tmp_path, gradient_norm=True, epochs=3).run().outcome().history["grad_norm"][1:]


def test_resume_and_rerun_keep_the_recorded_paths_when_the_rule_changes(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("study.learners.gradient.choose", lambda *_: ())
        Study(tmp_path / "a", epochs=2).run()
        unbroken = Study(tmp_path / "b").run()
    resumed = Study(tmp_path / "a").run()
    assert (resumed.outcome().environment["paths"], resumed.curve()) == ("plain", unbroken.curve())
    assert resumed.rerun().identical
    assert resumed.curve() != Study(tmp_path / "c").run().curve()


def test_cohorts_are_sized_by_memory_and_stop_and_resume_together(tmp_path, stacks):
    Study(tmp_path / "a", methods=FOUR).run(room=0)
    assert stacks == [1, 1, 1, 1]
    unbroken = Study(tmp_path / "b", methods=FOUR).run()
    broken = Study(tmp_path / "c", methods=FOUR).run(stop_after=4).run()
    assert (stacks[4:], broken.statuses()) == ([4, 4, 4], [["pending", "complete"]] * 4)
    assert [broken.curve(i) for i in range(4)] == [unbroken.curve(i) for i in range(4)]


@pytest.mark.parametrize("fitting", [2, 0])
def test_running_out_of_memory_splits_the_cohort_and_never_the_batch(tmp_path, stacks, monkeypatch, caplog, fitting):
    step, batches = BatchedStack.step, set()

    def limited(self, batch):
        batches.add(len(batch))
        if len(self.members) > fitting:
            raise torch.OutOfMemoryError("CUDA out of memory")
        step(self, batch)

    monkeypatch.setattr(BatchedStack, "step", limited)
    study = Study(tmp_path, methods=FOUR).run()
    assert "A cohort of 4 trainings goes on in two halves: OutOfMemoryError" in caplog.text
    assert max(batches) == 200
    if fitting:
        assert (stacks, study.statuses(), batches) == ([4, 2, 2], [["pending", "complete"]] * 4, {200, 149})
    else:
        assert study.statuses() == [["pending"] * 2 + ["failed"] * 3] * 4
        assert "lower batch_size" in study.outcome().cause and "resources.gpu" not in study.outcome().cause


def test_running_out_of_memory_in_evaluation_does_not_blame_the_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(GradientLearner, "outputs", raising(torch.OutOfMemoryError("CUDA out of memory")))
    cause = Study(tmp_path).run().outcome().cause
    assert "use a smaller model" in cause and "batch_size" not in cause


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("capture invalidated")])
def test_a_trial_whose_capture_fails_trains_without_the_graph(tmp_path, monkeypatch, caplog, error):
    monkeypatch.setattr("study.learners.gradient.choose", lambda *_: ("folded",))
    expected = Study(tmp_path / "plain").run().curve()
    monkeypatch.setattr(paths, "choose", lambda *_: ("folded", "graph"))
    monkeypatch.setattr("study.learners.gradient.choose", paths.choose)
    monkeypatch.setattr(graphs, "_without_waiting", contextlib.nullcontext)
    monkeypatch.setattr(graphs, "_record", raising(error))
    study = Study(tmp_path / "graph")
    if not isinstance(error, torch.OutOfMemoryError):
        with pytest.raises(DeviceBroken):  # upon which the worker is replaced
            study.run()
    assert (study.run().statuses(), study.curve()) == ([["pending", "complete"]], expected)
    assert study.outcome().environment["paths"] == "folded"
    assert "trains without the fast path 'graph'" in caplog.text


def test_one_trials_error_fails_no_other_in_its_cohort(tmp_path, stacks, monkeypatch):
    metrics = GradientLearner.metrics

    def faulty(self, measured):
        if self.epoch == 2 and self.criterion.beta == 0.3:
            raise ArithmeticError("its own fault")
        return metrics(self, measured)

    monkeypatch.setattr(GradientLearner, "metrics", faulty)
    study = Study(tmp_path, methods=FOUR).run()
    assert [statuses[-1] for statuses in study.statuses()] == ["complete", "complete", "failed", "complete"]
    assert [statuses.count("failed") for statuses in study.statuses()] == [0, 0, 3, 0]


def test_after_a_crash_the_cohorts_members_go_on_alone(tmp_path, stacks, monkeypatch):
    def crash(self, batch):
        raise KeyboardInterrupt  # which, like a kill, leaves the records as they are

    study = Study(tmp_path, methods=FOUR)
    with monkeypatch.context() as broken, pytest.raises(KeyboardInterrupt):
        broken.setattr(BatchedStack, "step", crash)
        study.run()
    assert (study.run().statuses(), stacks) == ([["running", "complete"]] * 4, [4, 1, 1, 1, 1])


def test_an_error_that_breaks_the_device_ends_the_worker_and_fails_only_the_guilty(tmp_path, stacks, monkeypatch):
    step = BatchedStack.step

    def breaking(self, sample):
        if any(member.criterion.beta == 0.2 for member in self.members):
            raise RuntimeError("device-side assert triggered")
        step(self, sample)

    monkeypatch.setattr(BatchedStack, "step", breaking)
    monkeypatch.setattr(machine, "is_broken", lambda _: True)
    study = Study(tmp_path, methods=FOUR)
    for _ in range(3):  # each time in a new process, under Tune
        with pytest.raises(DeviceBroken):
            study.run()
    assert [each[-1] for each in study.run().statuses()] == ["complete", "failed", "complete", "complete"]
    assert "device-side assert" in study.outcome(1).cause


def test_a_cohort_on_a_slow_store_spends_little_of_its_time_on_progress(tmp_path, stacks, monkeypatch):
    """On a clock of the test's own, where an epoch takes half a second and a write a tenth."""
    clock, writes = [0.0], []
    monkeypatch.setattr(attempt, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def taking(seconds, method, calls):
        def slow(*arguments):
            clock[0] += seconds
            calls.append(arguments)
            return method(*arguments)

        return slow

    monkeypatch.setattr(Cohort, "train_epoch", taking(0.5, Cohort.train_epoch, []))
    monkeypatch.setattr(Store, "save_record", taking(0.1, Store.save_record, writes))
    Study(tmp_path, methods=FOUR, epochs=40).run(checkpoint_seconds=1000)
    between = len(writes) - 2 * 4  # less each training's first and last
    assert 0 < between * 0.1 <= 0.05 * clock[0]


@pytest.mark.parametrize(
    ("metric", "epoch", "factor", "matches"),
    [("val_loss", 1, 1.4, True), ("val_acc", 1, 3, False), ("val_loss", 0, 1.1, False), ("norm", 1, 1.1, False)],
)
def test_a_gpus_curve_is_held_to_its_tolerances(tmp_path, metric, epoch, factor, matches):
    study = Study(tmp_path, epochs=1).run()
    [record] = study.records()
    record.history[metric][epoch] *= factor
    study.store.save_record(study.plan.trials[0].training, replace(record, environment={"device": "H100"}))
    assert (study.rerun().identical, study.rerun().matches) == (False, matches)


def test_a_rerun_tries_the_card_first_and_gives_its_fault(tmp_path, monkeypatch):
    study = Study(tmp_path, epochs=1).run()
    monkeypatch.setattr("study.execution.rerun.device_for", lambda _: torch.device("cuda"))
    monkeypatch.setattr(machine, "gpu_fault", lambda: "its memory is full")
    with pytest.raises(StudyError, match="cannot be trained again here, because its memory is full"):
        study.rerun()


def test_the_estimate_adds_up_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr("study.checks.estimate._seconds", lambda function, device: 1.0)
    monkeypatch.setattr("study.checks.estimate._slots", lambda plan, device: 1)
    monkeypatch.setattr("study.checks.estimate._crowding", lambda cores: 2.0)
    study = Study(tmp_path, methods=FOUR, model={"hidden": 2000}, evaluate_every=2, resources={"gpu": 0}, epochs=3)
    ids = [trial.id for trial in study.plan.trials]
    one, four = estimate(study.prepared, ids[:1]), estimate(study.prepared, ids)
    # At a second a call: 1,149 examples in steps of 200, and 1,797 in chunks of 1,000 at epochs 0, 2 and 3.
    each = 2 * (3 * 1149 / 200 + 3 * 1797 / 1000)
    assert (four.seconds - one.seconds) / 3 == pytest.approx(each, rel=0.01)
    assert estimate(study.prepared, ids[:1], 7).seconds == pytest.approx(7 + _start_seconds() + each, rel=0.01)
    study.run()
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert four.disk_bytes == pytest.approx(stored, rel=0.02)
    assert estimate(study.prepared, []).seconds == 0
