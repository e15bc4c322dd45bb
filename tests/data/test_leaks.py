"""Splits that do not leak: units, repeated rows, order in time, and features that give the label."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import search_spaces
import study
from study.core.plan import Plan
from study.data import own, partition, readers
from study.data.examples import Split
from study.data.options import ReadOptions
from study.data.resident import Resident
from study.planning.planner import prepare
from tests.in_process import train


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(rows=200, seed=0, width=6):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, width)).round(4)).add_prefix("m")
    return frame.assign(label=generator.permutation(rows) % 2)


def people(count=40, visits=5, seed=0, heading="patient_id"):
    """Each person's rows are alike, and have one label, which is noise."""
    generator = np.random.default_rng([seed, 1])
    who = generator.permutation(np.repeat(np.arange(count), generator.integers(visits - 2, visits + 3, count)))
    frame = noise(count, seed).iloc[who].reset_index(drop=True)
    frame.iloc[:, :-1] += generator.normal(0, 0.05, (len(who), 6)).round(4)
    return frame.assign(**{heading: [f"P{each}" for each in who]})


def drifting(rows=200):
    frame = noise(rows)
    frame.iloc[:, :-1] = frame.iloc[:, :-1].cumsum().round(4)
    return frame.assign(
        label=np.arange(rows) // 15 % 2, day=pd.Timestamp("2021-01-01") + pd.to_timedelta(range(rows), "D")
    )


def file(frame, **dataset):
    if isinstance(frame, dict):
        np.savez(path := "data.npz", **frame)
    else:
        frame.to_csv(path := "data.csv", index=False)
    return {"name": "s", "dataset": {"path": path} | dataset, "model": "linear", "seeds": 1, "methods": {"mean": {}}}


class Planned:
    def __init__(self, frame, **dataset):
        prepared = prepare(search_spaces.load(file(frame, **dataset)))
        self.specification = Plan.from_json(json.loads(json.dumps(prepared.plan.to_json()))).trials[0].specification
        self.data = self.specification.data
        self.examples = prepared.examples[self.data.key]
        assert readers.find_again(self.data).numbering() == self.data.numbering

    def splits(self, seed=1):
        """What the engine measures, by split."""
        found = {}
        for each in Resident.of(self.examples, torch.device("cpu")).source(self.specification, seed).passes():
            whole = Split(torch.cat(list(each.chunks(1000))), each.labels, each.extras).map(torch.Tensor.numpy)
            found |= {name: whole if rows is None else whole.take(rows.numpy()) for name, rows in each.splits.items()}
        return found

    def values(self, column, seed=1):
        return {name: np.asarray(column)[split.extras["rows"]] for name, split in self.splits(seed).items()}


def cures(frame, problem, **dataset):
    """The lines of the refusal, each as the keys that it gives."""
    with pytest.raises(study.InputError, match=problem) as refusal:
        Planned(frame, **dataset)
    lines = [yaml.safe_load(line) for line in str(refusal.value).splitlines()[1:]]
    return [line for line in lines if None not in line.values()]


def are_apart(values):
    return sum(len(set(each)) for each in values.values()) == len(set(np.concatenate(list(values.values()))))


def as_arrays(frame, ending=""):
    return {f"x{ending}": frame.filter(regex=r"^m\d").to_numpy(), f"y{ending}": frame["label"].to_numpy()}


@pytest.mark.parametrize(
    ("heading", "keys"),
    [
        ("patient_id", {}),
        ("patient_id", {"ignore": "patient_id", "subset": 100}),
        ("Subject#", {"validation": 0.3}),
        ("deviceId", {}),
        ("who", {"ignore": "who"}),
        ("who", {"keep_together": "WHO"}),
    ],
)
def test_a_repeating_identifier_stays_in_one_split_and_is_no_feature(heading, keys):
    frame = people(heading=heading)
    planned = Planned(frame, **keys)
    assert planned.data.input_shape == [6] and planned.data.parameters["keep_together"] in ([heading], ["WHO"])
    by_seed = [planned.values(frame[heading], seed) for seed in range(4)]
    assert all(map(are_apart, by_seed)) and len({frozenset(each["val"]) for each in by_seed}) == 4
    test = planned.splits()["test"]
    assert len(test) / len(frame) == pytest.approx(0.2, abs=0.03) and test.y.mean() == pytest.approx(0.5, abs=0.15)
    assert np.array_equal(pd.factorize(test.extras["units"])[0], pd.factorize(by_seed[0]["test"])[0])


@pytest.mark.parametrize("keys", [{"ignore": "take"}, {"keep_together": {"column": "take", "pattern": r"P\d+"}}])
def test_an_identifier_inside_a_name(keys):
    frame = people()
    who = frame.pop("patient_id")
    frame["take"] = [f"voice_{each}_{row}" for row, each in enumerate(who)]
    assert are_apart(Planned(frame, **keys).values(who))


def test_arrays_and_frames_keep_people_together():
    frame = people()
    numbers = frame["patient_id"].str[1:].astype(int).to_numpy()
    arrays = as_arrays(frame)
    assert are_apart(Planned(arrays | {"g": numbers}, keep_together="g").values(numbers))
    wide = np.column_stack([numbers, arrays["x"]])
    assert are_apart(Planned(arrays | {"x": wide}, keep_together="x0").values(numbers))
    for x, keys in [(wide, {"names": ["user", *"abcdef"]}), (arrays["x"], {"beside": {"train": {"user": numbers}}})]:
        found = own.examples(Split(x, arrays["y"]), "arrays", ReadOptions(), **keys)
        assert found.input_shape == (6,) and found.decided["keep_together"] == ["user"]
        assert are_apart({name: numbers[split.extras["rows"]] for name, split in found.splits.items()})


def test_false_gives_the_rows_and_the_fingerprint_of_independent_rows():
    frame = people().assign(day=lambda f: f["m0"].rank())
    plain = Planned(as_arrays(frame))
    told = Planned(frame, ignore=["patient_id", "day"], keep_together=False, order_by=False)
    assert told.data.fingerprint == plain.data.fingerprint and "units" not in told.splits()["test"].extras
    distinct = Planned(frame.assign(patient_id=frame.index), ignore="day", keep_together="patient_id", order_by=False)
    assert distinct.data.fingerprint == plain.data.fingerprint


def test_units_and_times_are_in_the_fingerprint_only_if_they_choose_the_validation_rows():
    frame = people().assign(day=lambda f: f.index)
    frame["fold"] = np.where(frame.index >= 180, "test", "train")
    frame["patient_id"] += frame["fold"]
    keys = {"split_column": "fold", "ignore": ["patient_id", "day"]}
    choices = [{"keep_together": False}, {}, {"keep_together": False, "order_by": "day"}]
    assert len({Planned(frame, **keys, **each).data.fingerprint for each in choices}) == 3
    frame.loc[150:179, "fold"] = "val"
    frame["patient_id"] += frame["fold"]
    assert len({Planned(frame, **keys, **each).data.fingerprint for each in choices}) == 1


def test_a_given_test_split_may_not_share_people_but_a_further_one_may():
    frame = people()
    frame.iloc[150:].to_csv("rest.csv", index=False)
    (cure,) = cures(frame.iloc[:150], "values of patient_id in test are in train too", test="rest.csv")
    assert Planned(frame.iloc[:150], test="rest.csv", ignore="patient_id", **cure).data.remarks == ()
    (remark,) = Planned(frame.iloc[:150], splits={"test_known": "rest.csv"}).data.remarks
    assert "values of patient_id in test_known are in train too" in remark


def test_identifiers_with_two_readings_are_refused_with_lines_that_work():
    frame = people()
    crossed = frame.rename(columns={"patient_id": "shop_id"}).assign(item_id=np.arange(len(frame)) % 23)
    for table, keys, problem in [
        (frame, {"categorical": "patient_id"}, "is listed as a feature"),
        (crossed, {"ignore": ["shop_id", "item_id"]}, "repeat across each other"),
        (frame.rename(columns={"patient_id": "who"}), {"categorical": "who"}, "rows with one value of 'who' are alike"),
    ]:
        lines = cures(table, problem, **keys)
        assert len({Planned(table, **keys, **line).data.fingerprint for line in lines}) == len(lines) > 1
    assert Planned(frame.assign(item_id=crossed["item_id"]), ignore="item_id").data.decided.count("keep_together")


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"keep_together": "patient"}, "no column or array 'patient', which keep_together names"),
        ({"keep_together": "ward", "ignore": "patient_id"}, "leaves 3 sets of rows, and it takes 5"),
        ({"keep_together": {"column": "patient_id", "pattern": "Q"}}, "does not match the pattern"),
        ({"keep_together": {"column": "patient_id", "pattern": "("}}, "no regular expression"),
        ({"keep_together": True}, "name a column"),
        ({"order_by": "patient_id"}, "not all numbers, or all dates"),
        ({"order_by": "gappy"}, "rows have no time"),
        ({"order_by": "half", "keep_together": False, "ignore": "patient_id"}, "too few different times"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, problem):
    frame = people().assign(ward=lambda f: f.index % 3, half=lambda f: f.index % 2)
    frame = frame.assign(gappy=frame["m0"].where(frame.index > 3)) if "gappy" in str(keys) else frame
    with pytest.raises(study.InputError, match=problem):
        study.plan(file(frame, **keys), "out")


def test_every_class_keeps_a_unit_and_a_giant_unit_trains():
    units = np.repeat(np.arange(12), [100, *[5] * 11])
    classes = np.isin(units, [1, 2]).astype(int)
    for seed in range(20):
        taken = partition.in_units(units, classes, 0.2, np.random.default_rng(seed).permutation(12))
        assert taken.sum() == 30 and not taken[0] and classes[~taken].any()


@pytest.mark.parametrize("kind", ["table", "arrays", "images", "small numbers"])
def test_repeated_rows_stay_together(kind):
    distinct = noise(90)
    if kind == "small numbers":
        distinct.iloc[:, :-1] = np.random.default_rng(0).integers(4, size=(90, 6))
    frame = distinct.iloc[np.random.default_rng(0).permutation(270) % 90]
    data = as_arrays(frame) if kind in ("arrays", "images") else frame
    planned = Planned(data | {"x": data["x"].reshape(-1, 1, 2, 3)} if kind == "images" else data)
    assert planned.data.parameters["keep_together"] == ["repeated_rows"]
    assert all(are_apart(planned.values(frame.index, seed)) for seed in range(3))


@pytest.mark.parametrize("seed", range(12))
def test_rows_that_are_equal_by_chance_are_split_one_by_one(seed):
    generator = np.random.default_rng(seed)
    rows, width, values = generator.choice([100, 1000, 5000]), generator.integers(2, 7), generator.integers(2, 7)
    x = (generator.normal(size=(rows, 1)) + generator.normal(size=(rows, width))).argsort(0).argsort(0) * values // rows
    y = (x.sum(1) + generator.normal(size=rows) > np.median(x.sum(1))).astype(int)
    x = np.eye(values)[x].reshape(rows, -1) if seed % 2 else x
    whole = Split(x, y)
    for arrays in (whole, {"train": whole.take(slice(rows // 4, None)), "test": whole.take(slice(rows // 4))}):
        assert not own.examples(arrays, "chance", ReadOptions()).decided


def test_categories_that_a_table_spells_out_in_columns_are_not_taken_for_copies():
    generator = np.random.default_rng(0)
    x = generator.integers(4, size=(2000, 5))
    frame = pd.DataFrame(np.eye(4, dtype=int)[x].reshape(2000, -1)).add_prefix("is")
    frame = frame.assign(label=(x.sum(1) + generator.normal(0, 0.5, 2000) > 7.5).astype(int))
    frame.iloc[1500:].to_csv("test.csv", index=False)
    planned = Planned(frame.iloc[:1500], test="test.csv")
    assert "keep_together" not in planned.data.parameters
    assert len(planned.examples.splits["train"]) == 1500


@pytest.mark.parametrize(
    ("values", "copy", "source", "count"),
    [(10**6, "test", "train", 8), (10**6, "val", "test_far", 8), (3, "val", "test", 100), (12, "test", "train", 100)],
)
def test_splits_that_share_more_examples_than_chance_explains_are_refused(values, copy, source, count):
    generator, splits = np.random.default_rng(0), ("train", "val", "test", "test_far")
    arrays = {f"x_{split}": generator.integers(values, size=(100, 2)) for split in splits}
    arrays |= {f"y_{split}": np.arange(100) % 2 for split in splits}
    assert not Planned(arrays).data.remarks
    arrays[f"x_{copy}"][:count] = arrays[f"x_{source}"][:count]
    (cure,) = cures(arrays, shared := f"{count} of the 100 examples in {copy} are in {source} too")
    assert shared in Planned(arrays, **cure).data.remarks[0]


def test_a_test_file_that_is_part_of_the_training_file_is_refused():
    noise().iloc[:40].to_csv("test.csv", index=False)
    cures(noise(), "40 of the 40 examples in test are in train too", test="test.csv")


def test_a_few_copies_of_test_rows_are_left_out_of_train():
    frame = pd.concat([noise(400), noise(400).iloc[:30]]).sample(frac=1, random_state=0)
    planned = Planned(as_arrays(frame.iloc[100:], "_train") | as_arrays(frame.iloc[:100], "_test"))
    rows = planned.examples.splits["train"].extras["rows"]
    assert rows.tolist() == np.flatnonzero(~frame.index[100:].isin(frame.index[:100])).tolist() and len(rows) < 330


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%b %d %Y", "shuffled", "seconds"])
def test_data_that_drifts_is_refused_until_it_has_an_order(form):
    frame = drifting().sample(frac=1, random_state=0) if form == "shuffled" else drifting()
    days = frame["day"]
    frame["day"] = days.dt.strftime(form) if "%" in form else days.astype("int64") if form == "seconds" else days
    later, at_random = cures(frame, "the data drifts with 'day'", ignore="day")
    times = Planned(frame, **later).values(days)
    assert times["train"].max() < times["val"].min() and times["val"].max() < times["test"].min()
    assert [len(each) for each in times.values()] == [128, 32, 40]
    assert Planned(frame, ignore="day", **at_random).data.fingerprint == Planned(as_arrays(frame)).data.fingerprint


def test_dates_that_nothing_drifts_with_are_accepted():
    frame = (
        noise().sort_values("label").assign(day=np.tile(drifting()["day"][:10], 20)).sort_values("day", kind="stable")
    )
    assert Planned(frame, ignore="day").data.fingerprint == Planned(as_arrays(frame)).data.fingerprint


def test_rows_with_one_time_are_not_parted_and_given_splits_must_be_later():
    frame = drifting().assign(day=np.arange(200) // 17)
    assert are_apart(Planned(frame, order_by="day", subset=100).values(frame["day"]))
    assert Planned(as_arrays(frame), order_by="row").values(frame.index)["test"].tolist() == list(range(160, 200))
    frame["fold"] = np.where(frame.index % 5, "train", "test")
    cures(frame, "rows of test are earlier than the last row of train", order_by="day", split_column="fold")
    frame["day"] = [f"{1 + row % 12:02}/{1 + row % 11:02}/2021" for row in range(200)]
    cures(frame, "could begin with the day or with the month", order_by="day", ignore="fold")


def test_people_and_time_together():
    frame = people().assign(day=lambda f: f["patient_id"].str[1:].astype(int) + f.index % 3)
    planned = Planned(frame, order_by="day")
    times = planned.values(frame["day"])
    assert are_apart(planned.values(frame["patient_id"]))
    assert times["train"].max() < times["val"].min() and times["val"].max() < times["test"].min()
    frame["day"] = frame.groupby("patient_id").cumcount()
    for line in cures(frame, "span the same times", order_by="day", ignore="patient_id"):
        Planned(frame, **{"order_by": "day", "ignore": ["patient_id", "day"]} | line)


COPIES = {
    "other names": lambda f: f["label"].map({0: "fine", 1: "ill"}),
    "finer names": lambda f: f["label"].map({0: "a", 1: "b"}) + (f.index % 4).map("wxyz".__getitem__),
    "a range": lambda f: 60 * f["label"] + f["m0"].rank().astype(int) % 60,
    "several ranges": lambda f: 900 * (f["label"] + 2 * (f.index % 2)) + f["m0"].rank().astype(int) * 3,
    "far apart": lambda f: 30 * f["label"] + f["m0"],
}


@pytest.mark.parametrize("kind", [*COPIES, "quantity"])
def test_a_column_that_gives_the_label_is_refused_until_it_is_listed(kind):
    frame, keys = noise(), {"regression": kind == "quantity"}
    if kind == "quantity":
        frame["label"] = noise(seed=1)["m0"]
    frame["extra"] = COPIES.get(kind, lambda f: np.exp(-f["label"]))(frame)
    ignored, listed = (Planned(frame, **keys, **line) for line in cures(frame, "the column extra alone", **keys))
    assert ignored.data.input_shape == [6] and not ignored.data.remarks
    assert listed.data.input_shape > [6] and listed.data.remarks[0].startswith("The column extra alone")


def test_a_copy_in_arrays_is_refused_and_a_near_copy_is_named():
    frame = noise().assign(m3=lambda f: 1 - f["label"])
    (cure,) = cures(as_arrays(frame), "the column x3 alone gives the label in every training row")
    assert cure == {"numeric": ["x3"]} and Planned(as_arrays(frame), **cure).data.remarks
    frame.loc[:5, "m3"] = frame["label"]
    planned = Planned(frame)
    rows = planned.examples.splits["train"].extras["rows"]
    assert f"m3 alone gives the label in {int(100 * np.mean(rows > 5))}% of" in planned.data.remarks[0]


def leaky(seed):
    """A table whose labels are noise, with some of four faults."""
    generator = np.random.default_rng(seed)
    faults = [seed & bit for bit in (1, 2, 4, 8)]
    frame = (
        people(150, 4, seed, generator.choice(["patient_id", "subject", "userId"])) if faults[0] else noise(300, seed)
    )
    if faults[1]:
        frame = frame.sample(frac=2.5, replace=True, random_state=seed)
    if faults[2]:
        frame = frame.sort_values("label", kind="stable").assign(serial=lambda f: 1000 + 3 * np.arange(len(f)))
    if faults[3]:
        frame["outcome"] = frame["label"].map(dict(enumerate(generator.choice([["no", "yes"], [7, 3]]))))
    return frame


def memorised(planned):
    """The accuracy of the nearest training row, which finds any leak that these tables have."""
    splits, found = planned.splits(), {}
    scale = splits["train"].x.std(0) + 1e-9
    for name in ("val", "test"):
        distances = torch.cdist(*(torch.tensor(splits[each].x / scale) for each in (name, "train")))
        found[name] = np.mean(splits["train"].y[distances.argmin(1).numpy()] == splits[name].y)
    return found


def test_no_table_of_noise_scores_above_chance():
    scores = []
    for seed in range(1, 16):
        frame = leaky(seed)
        try:
            planned = Planned(frame)
        except study.InputError:
            planned = Planned(frame, **cures(frame, "alone gives the label")[0])
        scores.append(list(memorised(planned).values()))
        unguarded = frame.drop(columns=["patient_id", "subject", "userId"], errors="ignore").replace(
            {"no": 0, "yes": 1}
        )
        unguarded = unguarded.astype(float)
        listed = [name for name in ("serial", "outcome") if name in frame]
        assert min(memorised(Planned(unguarded, keep_together=False, numeric=listed)).values()) > 0.75
    # A split has at least 24 independent labels, so one score has a deviation of at most 0.1.
    assert np.max(scores) < 0.75 and np.mean(scores, axis=0) == pytest.approx([0.5, 0.5], abs=0.06)


def test_no_table_of_noise_scores_above_chance_under_unknown_headings():
    forms = ["{who}", "{row}-{who}.png", "rec{who}take{row}", "site_a/{row}/{who}"]
    scores = []
    for seed in range(12):
        generator = np.random.default_rng(seed)
        frame, heading = people(150, 4, seed), str(generator.choice(["eid", "case", "source", "Proband"]))
        frame[heading] = [forms[seed % 4].format(who=who, row=row) for row, who in enumerate(frame.pop("patient_id"))]
        if seed % 3 == 1:
            frame = frame.sort_values("label", kind="stable")
        keys = {} if seed % 4 else {"ignore": heading}  # A text that never repeats needs no key.
        if seed % 3 == 2:
            frame["plate_id"] = generator.integers(25, size=len(frame))
            keys |= cures(frame, "repeat across each other", **keys)[0]
        scores.append(list(memorised(Planned(frame, **keys)).values()))
    assert np.max(scores) < 0.75 and np.mean(scores, axis=0) == pytest.approx([0.5, 0.5], abs=0.06)


def test_a_study_of_noise_scores_chance_and_reruns():
    keys = {"model": {"name": "plain_mlp", "hidden": [128]}, "epochs": 40, "optimizer": {"name": "adam", "lr": 0.02}}
    scores = {}
    for name, dataset in {"kept": {}, "apart": {"keep_together": False}}.items():
        train(file(people(100), ignore="patient_id", **dataset) | keys | {"evaluate_every": 40}, name)
        scores[name] = study.load(name).trials()["test_acc"][0]
    assert scores["kept"] < 0.75 and scores["apart"] > 0.9
    done = study.load("kept")
    assert done.rerun(done.trials()["trial_id"][0]).identical


def numbered(frame, heading):
    return frame.assign(**{heading: frame[heading].str[1:].astype(int) * 37 % 101 + 1000})


@pytest.mark.parametrize("heading", ["PATNO", "USUBJID", "patient_key", "Subject ID#", "student"])
def test_other_headings_of_people_are_kept_together(heading):
    frame = numbered(people(heading=heading), heading)
    assert are_apart(Planned(frame).values(frame[heading]))


@pytest.mark.parametrize("name", ["subjects", "patient_ids", "groups"])
def test_an_array_of_people_is_not_passed_over(name):
    frame = people()
    arrays = {"x": frame.iloc[:, :6].to_numpy(), "y": frame.label.to_numpy(), name: frame.patient_id.to_numpy(str)}
    keys = cures(arrays, "groups would not be read")[0] if name == "groups" else {}
    assert are_apart(Planned(arrays, **keys).values(frame.patient_id))


def test_a_feature_that_numbers_people_is_refused_and_a_measurement_is_not():
    frame = numbered(people(heading="rid"), "rid")
    frame["label"] += np.random.default_rng(0).normal(0, 0.5, len(frame)).round(2)
    together, *others = cures(frame, "rows with one value of 'rid' are alike", regression=True)
    assert are_apart(Planned(frame, regression=True, **together).values(frame.rid))
    assert [Planned(frame, regression=True, **keys).data.input_shape for keys in others] == [[7], [7]]
    cars = noise(600).drop(columns="label")
    cars = cars.add(3 * cars.m0, axis=0).assign(m0=lambda f: (5 * f.m0).round(), label=lambda f: f.pop("m5"))
    assert "keep_together" not in Planned(cars, regression=True).data.parameters


def test_a_few_numbered_people_are_refused_as_a_feature():
    frame = people(15, 20, heading="who")
    frame["label"] += np.random.default_rng(0).normal(0, 0.2, len(frame)).round(2)
    assert cures(frame, "rows with one value of 'who'", regression=True)[0] == {"keep_together": "who"}


def test_an_ignored_name_is_kept_together_though_labels_vary_within_it():
    frame = people(60, 6, heading="who")
    frame["label"] ^= np.random.default_rng(0).random(len(frame)) < 0.2
    assert are_apart(Planned(frame, ignore=["who"]).values(frame.who))


def test_kinds_and_sizes_under_the_headings_of_identifiers_stay_features(caplog):
    draws = np.random.default_rng(0)
    frame = noise().assign(animal=draws.choice(["cat", "dog", "hen"], 200), household=draws.integers(1, 8, 200))
    assert Planned(frame.assign(income=draws.integers(10**4, 10**6, 200))).data.input_shape == [11]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert Planned(frame.assign(category_id=draws.integers(12, size=200))).data.input_shape == [11]


@pytest.mark.parametrize("form", ["%Y%m%d", "%d-%b-%y", "seconds"])
def test_drift_is_seen_with_dates_in_other_forms(form):
    frame = drifting()
    days = frame.pop("day")
    frame["seen"] = (days - pd.Timestamp(0)).dt.days * 86400 if form == "seconds" else days.dt.strftime(form)
    found = Planned(frame, ignore=["seen"], **cures(frame, "drifts with 'seen'", ignore=["seen"])[0]).values(days)
    assert found["train"].max() < found["val"].min() <= found["val"].max() < found["test"].min()


def test_gaps_that_give_the_label_are_refused():
    frame = noise()
    frame["days_to_death"] = frame.m0.where(frame.label == 1) * 3
    lines = cures(frame, "days_to_death alone gives the label in every training row", missing="impute")
    assert [Planned(frame, missing="impute", **keys).data.input_shape for keys in lines[:2]] == [[6], [8]]


def test_ages_are_not_taken_for_classes():
    assert {"regression": True} in cures(noise().assign(label=18 + np.arange(200) % 15), "15 different whole numbers")
