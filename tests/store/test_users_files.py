"""What users keep in a study's folder, and what a launch that is refused leaves there."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import study
from study.core.plan import Goal
from study.store.lease import DRIVER, Held, Lease
from study.store.store import Store
from tests import in_process
from tests.stored import add_record, history, make_store, snapshot

ONE = {"m": [{1: [0.5, 0.6]}]}
FILE = {"dataset": "digits", "model": {"hidden": 2}, "seeds": 1, "epochs": 1, "methods": {"mean": {}}}


def test_no_command_reads_changes_or_deletes_them(tmp_path, command):
    store = in_process.train(FILE, tmp_path)
    [training], [record] = store.trainings(), tmp_path.glob("trainings/*/*.json")
    names = ["plans/2024.json", "plans/202401.json", "plans/20240131.json", "plans/٢٠٢٤.json", "plans/old/000009.json"]
    names += ["trainings/notes.json", "trainings/mine/best.3.checkpoint.safetensors", "leases/driver-notes.json"]
    names += [f"trainings/{training}/{name}" for name in ("notes.json", "best.1.checkpoint.pt", "old/000001-0.json")]
    names += [f"trainings/{training}/{record.stem}.1.checkpoint.safetensors.bak", os.fsdecode(b"trainings/caf\xe9")]
    own = {tmp_path / name: b"to do" for name in names}
    own |= {tmp_path / "plans" / name: b'{"name": "mine", "settings": 3}' for name in ("000002.json", "000004.json")}
    own[record.with_name(f"{record.stem} copy.json")] = record.read_bytes().replace(b'"val_acc":[', b'"val_acc":[9,')
    before = command("trials", tmp_path)
    for path, content in own.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    (tmp_path / "trainings" / "loop").symlink_to("loop")
    (tmp_path / "trainings" / "up").symlink_to("..")

    assert command("trials", tmp_path) == before
    for epochs in (2, 3):
        in_process.train(FILE | {"epochs": epochs}, tmp_path)
        assert study.load(tmp_path).trials()["epoch"].tolist() == [epochs]
    assert study.plan(FILE, tmp_path).missing == 0
    assert study.load(tmp_path).prune("none") > 0
    assert [plan.goal.epochs for plan in store.plans()] == [3, 2, 1]
    assert {path: path.read_bytes() for path in own} == own


def test_a_plan_that_the_first_release_numbered_after_a_users_file_is_the_latest(tmp_path):
    store = make_store(tmp_path, ONE)
    store.save_plan(replace(store.plan(), goal=Goal(epochs=1)))
    (tmp_path / "plans" / "2024.json").write_text("{}")
    (tmp_path / "plans" / "000002.json").rename(tmp_path / "plans" / "002025.json")
    assert store.plan().goal.epochs == 1


@pytest.mark.parametrize("left", [0, 40])
def test_a_cut_off_plan_is_never_passed_over_and_running_again_mends_it(tmp_path, left):
    store = make_store(tmp_path, ONE)
    second = replace(store.plan(), goal=Goal(epochs=1))
    store.save_plan(second)
    os.truncate(tmp_path / "plans" / "000002.json", left)
    with pytest.raises(study.InputError, match=r"000002\.json is damaged"):
        store.plan()
    store.save_plan(second)
    assert [plan.goal.epochs for plan in store.plans()] == [1, 2]


def test_a_launch_that_is_refused_leaves_the_folder_as_it_was(tmp_path):
    make_store(tmp_path / "old", ONE)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").touch()
    before = set(tmp_path.rglob("*"))
    for name in ("old", "mine", "new/and/deep"):
        store = Store(tmp_path / name)
        with pytest.raises(study.InputError), store.created(), Lease(store, DRIVER):
            raise study.InputError("no node can hold a pack")
        assert set(tmp_path.rglob("*")) == before


def test_the_loser_of_two_first_launches_leaves_the_winners_store(tmp_path):
    store = Store(tmp_path / "new")
    winner = Lease(store, DRIVER)
    with pytest.raises(Held), store.created():
        winner.acquire()
        Lease(store, DRIVER).acquire()
    winner.release()
    assert store.exists()


def test_the_format_is_raised_before_a_record_is_written_and_never_by_reading(tmp_path, command, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[1] / "stores" / "format-1", tmp_path / "copy")
    before, store, written = snapshot(folder), Store(folder), []
    for arguments in (["status"], ["select"], ["trials"], ["history"], ["plan", folder / "study.yaml", "--dir"]):
        assert command(*arguments, folder).code == 0
    assert snapshot(folder) == before
    monkeypatch.setattr(store.files, "write", lambda *arguments: written.append(arguments))
    add_record(store, store.plan().trials[0].training, history([0.0]))
    assert (written[0], len(written)) == (("risksweep.json", b'{"format":3}'), 2)
