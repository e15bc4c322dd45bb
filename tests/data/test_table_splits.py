"""Validation files, further splits, a split column and groups, for tables."""

import logging
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import search_spaces
import study
from search_spaces.bundle import bundle
from study.core.errors import InputError
from study.data import readers
from study.data.options import ReadOptions
from study.data.tabular import Encoding
from study.planning.planner import prepare
from tests.in_process import train

FOLDS = ["train", "train", "train", "val", "test", "test_2024"]


def people(seed=0, rows=120):
    rng = np.random.default_rng(seed)
    columns = {
        "height": rng.normal(170, 9, rows).round(3),
        "site": np.resize(["north", "south", "west", "south", "north"], rows),
        "band": np.resize([2, 10, 2, 2, 10, 7, 7], rows),
        "label": rng.choice(["no", "yes"], rows),
        "fold": np.resize(FOLDS, rows),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def read(tmp_path):
    """Each further keyword that is a data frame becomes the file of that split."""

    def read(table, name="all.csv", **keys):
        for split, frame in [(split, each) for split, each in keys.items() if isinstance(each, pd.DataFrame)]:
            frame.to_csv(tmp_path / f"{split}.csv", index=False)
            keys[split] = f"{split}.csv"
            if "_" in split:
                keys["splits"] = keys.get("splits", {}) | {split: {"path": keys.pop(split)}}
        (table.to_parquet if name.endswith("parquet") else table.to_csv)(tmp_path / name, index=False)
        return readers.read("table", tmp_path / name, ReadOptions(**keys))

    return read


def rows_of(table, fold):
    return table[table["fold"] == fold].drop(columns="fold")


def names(examples, split):
    return [examples.groups[position] for position in examples.splits[split].extras["groups"]]


@pytest.mark.parametrize("seed", range(12))
def test_each_row_reaches_its_split_and_group_from_a_column_as_from_files(read, seed):
    rng = np.random.default_rng(seed)
    table = people(seed, int(rng.integers(90, 200)))
    table = table.assign(fold=rng.permutation(table["fold"]))[rng.permutation(list(table))]
    group = rng.permutation(["site", "band", "label"])[: rng.integers(2, 4)].tolist()
    spelled = table.replace({"fold": [{}, {"train": "0", "val": "1", "test": "2"}, {"val": "Valid"}][seed % 3]})
    together = read(spelled, "all.parquet" if seed % 2 else "all.csv", split_column="fold", group=group)
    for fold in set(FOLDS):
        rows, split = rows_of(table, fold), together.splits[fold]
        features = [pd.get_dummies(table[n]).loc[rows.index] if n == "site" else rows[n] for n in rows if n != "label"]
        assert np.array_equal(split.x, pd.concat(features, axis=1).to_numpy(np.float32))
        assert [together.classes[y] for y in split.y] == rows["label"].tolist()
        assert names(together, fold) == [", ".join(f"{n}={row[n]}" for n in group) for _, row in rows.iterrows()]
    files = {"validation": rows_of(table, "val")} | {name: rows_of(table, name) for name in ("test", "test_2024")}
    apart = read(rows_of(table, "train"), group=group, **files)
    for part in ("fingerprint", "split_fingerprints", "group_fingerprints"):
        assert getattr(apart, part)() == getattr(together, part)()


def test_measured_rows_and_groups_teach_the_encoding_nothing(read, caplog):
    table, odd = people().drop(columns="fold"), people(1, 30).drop(columns="fold")
    table.loc[3, "height"] = np.nan
    odd = odd.assign(site=["east", "?", *odd["site"][2:]], band=[np.nan, *odd["band"][1:]], height=odd["height"] + 99)
    plain, more = read(table, missing="impute"), read(table, missing="impute", test_odd=odd, group=["site"])
    assert (more.fingerprint(), more.encoding) == (plain.fingerprint(), plain.encoding)
    assert "test_odd.csv, row 2, column 'site': the model knows no category east" in caplog.text
    assert more.groups == ("north", "south", "west", "?", "east") and not more.splits["test_odd"].x[:2, 2:5].any()
    assert read(table, missing="impute", validation=odd).encoding == plain.encoding
    joined = pd.concat([table.assign(fold="train"), odd.assign(fold="test_odd")])
    assert read(joined, missing="impute", split_column="fold").fingerprint() == plain.fingerprint()
    # The held-out rows keep their groups.
    for split in ("train", "test"):
        assert names(more, split) == [more.groups[site] for site in more.splits[split].x[:, 2:5].argmax(1)]


def test_changing_every_test_label_changes_no_other_split(read):
    table = people()
    flipped = table["label"].where(table["fold"] != "test", table["label"].map({"no": "yes", "yes": "no"}))
    first, second = (
        read(t, split_column="fold", group=["site", "label"]) for t in (table, table.assign(label=flipped))
    )
    assert np.array_equal(first.splits["test"].y, 1 - second.splits["test"].y)
    for name in ("train", "val"):
        ours, theirs = first.splits[name], second.splits[name]
        assert np.array_equal(ours.x, theirs.x) and np.array_equal(ours.y, theirs.y)
        assert np.array_equal(ours.extras["groups"], theirs.extras["groups"])


def test_groups_have_the_columns_own_values_in_the_order_of_numbers(read):
    table = people().drop(columns="fold")
    later = table[:8].assign(height=np.arange(8.0), band=["2.0", "unknown", "1e1", "1"] * 2)
    examples = read(table, ignore=["band"], group=["Band"], test_later=later)
    assert examples.groups == ("2", "7", "10", "1", "unknown")
    assert names(examples, "test_later")[:4] == ["2", "unknown", "10", "1"]
    versions = table.assign(band=np.resize(["1.1", "1.10"], len(table)))
    assert read(versions, ignore=["band"], group=["band"]).groups == ("1.1", "1.10")
    renamed = table.rename(columns={"label": "answer"})
    for name in ("class", "label", "answer"):
        found = read(renamed, label="answer", relabel={"no": "off", "yes": "on"}, group=["site", name])
        assert found.groups[:2] == (f"site=north, {name}=off", f"site=north, {name}=on")


def test_a_split_may_lack_the_columns_of_the_groups_if_they_are_no_features(read, caplog):
    table = people().drop(columns="fold")
    blind = people(1).drop(columns=["fold", "site"])
    keys = {"ignore": ["site", "band"], "group": ["site", "band"]}
    examples = read(table, test_a=blind.drop(columns="band"), test_b=blind.assign(site=""), **keys)
    assert list(examples.group_fingerprints()) == ["train", "test"]
    assert "test_b has no groups" in caplog.text and "test_a has no groups" not in caplog.text
    only_measured = read(blind, test=table, group=["site"])
    assert list(only_measured.group_fingerprints()) == ["test"] and names(only_measured, "test") == [*table["site"]]


def test_what_was_read_names_every_split(read, caplog):
    with caplog.at_level(logging.INFO):
        read(
            people().replace({"fold": {"val": "1"}}),
            split_column="fold",
            group=["site"],
            val_b=people(1, 7)[["height", "site", "band", "label"]],
        )
    assert "60 to train on, 20 to validate on, 20 to test on, 20 in test_2024, 7 in val_b" in caplog.text
    assert "splits: by the column fold, where 1 is val" in caplog.text and "groups: 3, by site" in caplog.text


def changed(table, row, **cells):
    table = table.astype(object)
    table.loc[row - 2, list(cells)] = list(cells.values())
    return table


TABLE, OTHER = people(), people(1, 12).drop(columns="fold")
NUMBERED = TABLE.assign(id=np.arange(120))
REFUSED = [
    (TABLE, {"split_column": "flod"}, "no column 'flod', which split_column lists: did you mean"),
    (TABLE, {"split_column": "label"}, "both the label and the split_column"),
    (TABLE, {"categorical": ["fold"]}, "is the split_column, and so no feature"),
    (changed(TABLE, 9, fold="tset"), {}, "row 9, column 'fold': 'tset' is no split: write train"),
    (changed(TABLE, 9, fold=""), {}, "row 9, column 'fold': this names no split"),
    (TABLE.assign(fold="test"), {}, "gives train no row, as it holds test"),
    (TABLE, {"splits": {"test_2025": {}}}, "has no split test_2025"),
    (TABLE, {"test_fraction": 0.1}, "remove test_fraction"),
    (TABLE, {"test_2024": OTHER}, "has a split test_2024 of its own"),
    (TABLE, {"test_b": OTHER[:0]}, "test_b.csv has no rows"),
    (TABLE, {"test_b": people(1)}, "row 2, column 'fold': this puts the row in train, and the file is given as test_b"),
    (
        pd.concat([NUMBERED, NUMBERED[:1].assign(fold="test")]),
        {},
        "row 122: this row of test is in train too, as row 2",
    ),
    (NUMBERED, {"val_b": rows_of(NUMBERED, "test")}, "val_b.csv, row 2: this row of val_b is in test too, as row 6"),
    (TABLE, {"test_b": changed(OTHER, 4, label="Yes")}, "row 4, column .label.: .Yes. is no class(.|\n)*{Yes: yes}"),
    (TABLE, {"test_b": changed(OTHER, 4, site="?")}, "row 4, column 'site': '.' marks a missing value"),
    (TABLE, {"test_b": OTHER.drop(columns="site"), "group": ["site"]}, "test_b.csv has no column 'site'"),
    (TABLE, {"group": ["sight"]}, "no column 'sight', which group lists"),
    (TABLE, {"group": ["fold"]}, "is the split_column: remove it from group"),
    (TABLE, {"group": ["label", "class"]}, "label and class are both the column 'label'"),
    (TABLE, {"group": ["height"]}, "60 different numbers in 60 rows, and each would be a group: add a column"),
    (changed(TABLE, 5, band="NA"), {"group": ["band"], "missing": "impute"}, "row 5, column 'band': the group is miss"),
    (changed(TABLE, 3, site=""), {"group": ["site"], "ignore": ["site"]}, "row 3, column 'site': the group is missing"),
    (TABLE.assign(site=""), {"group": ["site"], "ignore": ["site"]}, "no split has values"),
    (TABLE, {"group": ["class"], "label": "height", "regression": True}, "regression has no classes"),
]


@pytest.mark.parametrize(("table", "keys", "message"), REFUSED, ids=[each[2][:40] for each in REFUSED])
def test_bad_input_is_refused_with_its_place(read, table, keys, message):
    with pytest.raises(InputError, match=message):
        read(table, **{"split_column": "fold"} | keys)


def test_files_that_each_count_their_rows_share_none(read):
    other = OTHER.assign(id=np.arange(12))
    assert len(read(NUMBERED, split_column="fold", val_b=other).splits["val_b"]) == 12


def test_one_refusal_lists_the_problems_of_all_files(read):
    table = changed(changed(TABLE, 9, fold="tset"), 5, height="tall")
    with pytest.raises(InputError) as refusal:
        read(table, split_column="fold", group=["sex"], test_a=OTHER[:0], test_b=changed(OTHER, 3, label="maybe"))
    places = ["row 9, column 'fold'", "row 5, column 'height'", "no column 'sex'", "test_a.csv has", "b.csv, row 3"]
    assert [place for place in places if place not in str(refusal.value)] == []


def test_a_study_keeps_its_weights_under_more_splits_and_its_files_travel(tmp_path, monkeypatch):
    (home := tmp_path / "home/data").mkdir(parents=True)
    monkeypatch.chdir(home.parent)
    for fold in set(FOLDS):
        rows_of(TABLE, fold).to_csv(home / f"{fold}.csv", index=False)
    later = rows_of(TABLE, "test_2024").replace({"site": {"west": "east"}})
    later.to_csv("2024.csv", index=False)
    dataset = {"path": "data/train.csv", "test": "data/test.csv", "validation": "data/val.csv"}
    plain = {"name": "s", "dataset": dataset, "model": "linear", "normalize": True, "seeds": 1, "epochs": 2}
    plain |= {"methods": {"mean": {}}}
    more = plain | {"dataset": dataset | {"splits": {"test_2024": "2024.csv"}, "group": ["site", "label"]}}
    train(plain, tmp_path / "plain")
    (plan,) = train(more, tmp_path / "more").plans()
    first, second = (study.load(tmp_path / name).trials().iloc[0] for name in ("plain", "more"))
    kept = ["trial_id", "norm", "val_loss", "test_loss"]
    assert first[kept].tolist() == second[kept].tolist() and second["test_2024_loss"] > 0

    data = plan.trials[0].specification.data
    sent = tmp_path / "sent" / bundle(search_spaces.load(more), tmp_path / "sent")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home.parent)
    assert list(prepare(search_spaces.load(sent)).examples) == [data.key]
    found = readers.find_again(data, sent.parent / "data/train.csv")
    raw = Encoding.from_json(plan.encodings[data.key]).encode_raw(pa.Table.from_pandas(later)).x
    assert np.array_equal(found.splits["test_2024"].x, raw)
    changed(later.reset_index(drop=True), 2, height=1).to_csv(sent.parent / "2024.csv", index=False)
    with pytest.raises(InputError, match="not the data that this trial was measured on"):
        readers.find_again(data, sent.parent / "data/train.csv")
