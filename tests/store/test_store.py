import json
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

import study
from study.core.errors import StoreError
from study.store import lease
from study.store.files import Files
from study.store.store import Store
from tests.processes import wait_for
from tests.stored import add_record, history, make_store, results, snapshot

ONE = {"m": [{1: [0.5, 0.6]}]}


def test_a_store_of_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stores" / "format-1", tmp_path / "copy")
    done = study.load(folder)
    assert done.status().counts["pending"] == 0
    assert study.plan(folder / "study.yaml", folder, set={"threshold": "learned"}).missing == 0
    complete = set(done.trials().query("status == 'complete'")["trial_id"])
    assert {
        trial_id
        for trial_id, (_, tensors) in results(folder).items()
        if any(name.endswith(".loss") for name in tensors)
    } == complete


@pytest.mark.parametrize(
    ("name", "lines"),
    [("format-2", {"threshold": "learned", "optimizer": "sgd", "select.epoch": "last"}), ("format-3", {})],
)
def test_a_later_store_opens_whole_and_reruns(tmp_path, name, lines):
    folder = shutil.copytree(Path(__file__).parents[1] / "stores" / name, tmp_path / "copy")
    done, before = study.load(folder), snapshot(folder)
    assert study.plan(folder / "study.yaml", folder, set=lines).missing == 0
    tables = {"summary": lambda: done.select().summary, "groups": done.groups, "verdicts": done.verdicts}
    for file in folder.glob("*.csv"):
        if table := (tables | {"predictions": lambda: done.predictions(seed=1, method="cvar")}).get(file.stem):
            stored = pd.read_csv(file).drop(columns=["note", "needs"], errors="ignore")
            pd.testing.assert_frame_equal(table()[stored.columns], stored, check_dtype=False)
    assert snapshot(folder) == before
    trial_id = done.select().choices["trial_id"].iloc[-1]
    assert done.rerun(trial_id, data=folder / "people.csv", trust_code=True).difference < 1e-4  # on any processor


def test_a_newer_format_is_refused_by_name(tmp_path, command):
    make_store(tmp_path, ONE)
    (tmp_path / "risksweep.json").write_text('{"format": 4}')
    before = snapshot(tmp_path)
    for arguments in (["status", tmp_path], ["run", "demo", "--dir", tmp_path]):
        ended = command(*arguments)
        assert (ended.code, "store format 4" in ended.err, "upgrade" in ended.err) == (2, True, True)
    assert snapshot(tmp_path) == before


def test_reading_writes_nothing(tmp_path):
    make_store(tmp_path, ONE)
    before = snapshot(tmp_path)
    done = study.load(tmp_path)
    assert (len(done.trials()), len(done.history()), len(done.select().summary), done.status().trials) == (1, 3, 1, 1)
    assert snapshot(tmp_path) == before


def test_a_cut_off_record_is_trained_again(tmp_path, command):
    make_store(tmp_path, ONE)
    [record] = tmp_path.glob("trainings/*/*.json")
    record.write_bytes(record.read_bytes()[:100])
    ended = command("status", tmp_path, "--format", "json")
    assert (ended.code, json.loads(ended.out)["pending"], f"{record} is damaged" in ended.err) == (0, 1, True)


def test_a_worker_that_was_given_up_for_dead_cannot_harm_its_successor(tmp_path):
    store = make_store(tmp_path, {"m": [{1: None}]})
    training = store.plan().trials[0].training
    zombie = add_record(store, training, history([0.0]), status="running")
    successor = add_record(store, training, history([0, 0.5, 0.6]))
    saved = store.save_tensors(training, successor.attempt, 2, "checkpoint", b"the successor's")
    store.save_tensors(training, zombie.attempt, 2, "checkpoint", b"the zombie's")
    store.save_record(training, replace(zombie, status="complete", history=history([0, 0.1, 0.1])))
    store.drop_checkpoints(training, (zombie.attempt, 2))
    assert store.tensors(training, saved) == b"the successor's"
    assert study.load(tmp_path).trials()["val_acc"].tolist() == [0.6]


def test_a_name_in_a_record_cannot_leave_the_store(tmp_path):
    with pytest.raises(StoreError, match="outside it"):
        Files(tmp_path / "store").read("trainings/../../secret")


def test_a_second_driver_is_refused(tmp_path, command):
    store = make_store(tmp_path, ONE)
    with lease.Lease(store, lease.DRIVER):
        plans = snapshot(tmp_path / "plans")
        ended = command("run", "demo", "--dir", tmp_path, "--take-over")
        assert (ended.code, "is running the study" in ended.err) == (2, True)
        assert snapshot(tmp_path / "plans") == plans


def test_of_many_contenders_one_wins(tmp_path):
    store, start, done, winners = make_store(tmp_path, ONE), threading.Barrier(8), threading.Barrier(8, timeout=60), []

    def contend():
        start.wait()
        try:
            with lease.Lease(store, lease.DRIVER) as held:
                winners.append(held.token)
                done.wait()
        except lease.Held:
            done.wait()

    threads = [threading.Thread(target=contend) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(winners) == 1
    assert lease.holders(store, lease.DRIVER) == []


def test_a_dead_drivers_lease_is_taken_at_once_on_its_host(tmp_path):
    store = make_store(tmp_path, ONE)
    code = (
        "from study.store import lease, store; import sys; lease.Lease(store.Store(sys.argv[1]), 'driver').__enter__()"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    [dead] = lease.holders(store, lease.DRIVER)
    with lease.Lease(store, lease.DRIVER) as taken:
        assert (lease.driver_wants_work(store, dead.token), lease.driver_wants_work(store, taken.token)) == (
            False,
            True,
        )


@pytest.mark.parametrize(("age", "taken"), [(25, False), (31, True)])
def test_another_hosts_lease_is_taken_when_its_heartbeat_lapses(tmp_path, age, taken):
    store = make_store(tmp_path, ONE)
    other = lease.Holder(token="a", host="elsewhere", process_space="", pid=1, born=0, beat=time.time() - age)
    store.files.write_json("leases/driver-a.json", asdict(other))
    if taken:
        with lease.Lease(store, lease.DRIVER) as mine:
            assert [holder.token for holder in lease.holders(store, lease.DRIVER)] == [mine.token]
    else:
        with pytest.raises(lease.Held, match="process 1 on elsewhere"), lease.Lease(store, lease.DRIVER):
            pass


def test_a_stalled_driver_learns_that_it_was_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.2)
    store = make_store(tmp_path, ONE)
    with lease.Lease(store, lease.DRIVER) as stalled:
        store.files.delete(f"leases/driver-{stalled.token}.json")
        assert stalled.lost.wait(30)
        assert lease.holders(store, lease.DRIVER) == []


def test_a_heartbeat_that_lands_after_a_takeover_does_not_make_two_drivers(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1.0)
    monkeypatch.setattr(lease.Holder, "is_local", False)
    store, hanging, lands = make_store(tmp_path, ONE), Store(tmp_path), threading.Event()
    with lease.Lease(hanging, lease.DRIVER) as stalled:
        write = hanging.files.write
        monkeypatch.setattr(hanging.files, "write", lambda *arguments: lands.wait(60) and write(*arguments))
        wait_for(lambda: lease.holder(store, lease.DRIVER) is None)
        with lease.Lease(store, lease.DRIVER) as successor:
            lands.set()
            wait_for(lambda: stalled.lost.is_set() and not lease.driver_wants_work(store, stalled.token), 30)
            assert lease.holder(store, lease.DRIVER).token == successor.token


def test_a_lease_that_an_outage_left_behind_does_not_lock_its_own_process_out(tmp_path, monkeypatch):
    store = make_store(tmp_path, ONE)
    with monkeypatch.context() as outage, lease.Lease(store, lease.DRIVER):
        outage.setattr(store.files, "delete", Mock(side_effect=StoreError("down")))
    assert len(lease.holders(store, lease.DRIVER)) == 1
    with lease.Lease(store, lease.DRIVER) as again:
        assert [each.token for each in lease.holders(store, lease.DRIVER)] == [again.token]


def test_another_users_driver_is_judged_by_its_heartbeat_as_its_process_may_be_hidden(tmp_path, monkeypatch):
    store = make_store(tmp_path, ONE)
    with lease.Lease(store, lease.DRIVER):
        hidden = replace(lease.holder(store, lease.DRIVER), pid=2**22 + 1)
    assert not hidden.alive
    monkeypatch.setattr(os, "getuid", lambda: 12345)
    assert hidden.alive


def test_a_buckets_address_may_hold_no_key():
    with pytest.raises(study.InputError, match="environment") as refusal:
        Store("s3://key:very-secret@bucket/study")
    assert "very-secret" not in str(refusal.value)


def test_a_short_run_spares_a_longer_runs_weights(tmp_path):
    store = Store(tmp_path)
    old, long = (store.save_tensors("t", "000001-0000000a", epoch, "checkpoint", b"weights") for epoch in (1, 10))
    short = store.save_tensors("t", "000002-0000000b", 2, "checkpoint", b"weights")
    store.drop_checkpoints("t", ("000002-0000000b", 2), keep=[short])
    assert [store.tensors("t", saved) is not None for saved in (old, long, short)] == [False, True, True]
