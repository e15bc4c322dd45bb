"""Leaks that no heading shows, and the honest tables that look like them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn import datasets

import search_spaces
import study
from study.planning.planner import prepare
from study.planning.study_file import open_study
from tests.data.test_leaks import Planned, are_apart, as_arrays, cures, drifting, file, noise, people


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draws(values, rows=200, seed=5):
    return np.random.default_rng(seed).choice(values, rows)


def walk(rows, seed=0):
    """Inputs that drift, and labels that are noise and last for ten rows."""
    frame = noise(rows, seed)
    frame.iloc[:, :-1] = frame.iloc[:, :-1].cumsum().round(4)
    return frame.assign(label=draws(2, rows // 10, seed).repeat(10))


def panel(make=walk):
    days = pd.date_range("2022-03-01", periods=120)
    shops = [make(120, seed).assign(sold_on=days, shop=shop) for seed, shop in enumerate("abcde")]
    return pd.concat(shops, ignore_index=True)


@pytest.mark.parametrize("ignore", [["sold_on"], ["sold_on", "shop"]])
def test_series_that_share_their_dates_are_refused_until_they_have_an_order(ignore):
    frame = panel().sort_values("sold_on")
    assert cures(frame, "drifts with 'sold_on'", ignore=ignore)[0] == {"order_by": "sold_on"}
    assert cures(frame, "holds dates") == [{"order_by": "sold_on"}]


def test_series_that_only_differ_from_each_other_do_not_drift():
    frame = panel(lambda rows, seed: noise(rows, seed).assign(m0=lambda f: f.m0 + 3 * seed))
    frame["label"] |= frame.shop.isin(["a", "c"])
    assert "order_by" not in Planned(frame.sort_values("sold_on"), ignore="sold_on").data.parameters


@pytest.mark.parametrize("parts", [["year", "month", "day"], ["month"]])
def test_a_column_that_cycles_is_not_offered_as_the_order(parts):
    days = pd.date_range("2020-01-01", periods=800)
    frame = walk(800).assign(**{part: getattr(days, part) for part in parts})
    for keys in [{"ignore": parts}, {}][: len(parts)]:
        assert cures(frame, "the data drifts", **keys)[0] == {"order_by": "row"}


def test_a_day_that_starts_again_with_each_series_is_offered():
    frame = panel().drop(columns="sold_on").assign(day=lambda f: f.index % 120)
    assert cures(frame, "the data drifts", ignore="day")[0] == {"order_by": "day"}


@pytest.mark.parametrize("is_function", [False, True])
def test_the_index_of_a_frame_of_inputs_divides_the_rows(is_function):
    def planned(frame, **keys):
        frame.to_pickle("frame.pkl")
        code = (
            "import pandas as pd\ndef load():\n    f = pd.read_pickle('frame.pkl')\n    return f.iloc[:, :6], f.label\n"
        )
        Path("mine.py").write_text(code)
        dataset = {"name": "./mine.py:load"} if is_function else {"x": frame.iloc[:, :6], "y": frame.label}
        (examples,) = prepare(*open_study(file(noise()) | {"dataset": dataset | keys}, "out", ())).examples.values()
        return {name: frame.index[split.extras["rows"]] for name, split in examples.splits.items()}

    assert are_apart(planned(people(heading="case").set_index("case")))
    timed = drifting().set_index("day").rename_axis(None).tz_localize("UTC")
    with pytest.raises(study.InputError, match="order_by: index"):
        planned(timed)
    times = planned(timed, order_by="index")
    assert times["train"].max() < times["test"].min()


def test_people_are_found_among_few_values_fractions_groups_and_arrays():
    few = people(7, 40, heading="rig_id")
    assert are_apart(Planned(few, ignore="rig_id").values(few.rig_id))
    frame = people(heading="who")
    halves = frame.drop(columns="who").assign(subject_no=frame.who.str[1:].astype(int) + 0.25)
    assert are_apart(Planned(halves).values(frame.who))
    assert cures(frame, "'who' are alike", ignore="who", group="who")[0] == {"keep_together": "who"}
    arrays = as_arrays(frame) | {"scan": frame.who.to_numpy(str), "notes": np.array([{}, 1], object)}
    assert are_apart(Planned(arrays).values(frame.who))


def test_people_are_found_when_only_a_few_inputs_are_theirs():
    frame = people(60, 6, heading="who")
    frame = frame.join(noise(len(frame), 3, 30).drop(columns="label").add_prefix("lab_"))
    assert are_apart(Planned(frame, ignore="who").values(frame.who))


@pytest.mark.parametrize(
    ("columns", "width"),
    [
        ({"subject": draws(["law", "art", "maths", "music", "latin", "sport"])}, 12),
        ({"user": draws(["guest", "member", "staff"])}, 9),
        ({"colour_id": draws(11), "size_id": draws(14, seed=6)}, 8),
    ],
)
def test_a_few_kinds_are_a_feature_under_any_heading(columns, width):
    data = Planned(noise().assign(**columns)).data
    assert data.input_shape == [width] and "keep_together" not in data.parameters


def test_a_few_named_people_are_not_taken_for_kinds():
    frame = people(8, 30, heading="speaker")
    frame["speaker"] = frame.speaker.map(lambda each: "abcdefgh"[int(each[1:])] * 3)
    assert cures(frame, "'speaker' are alike")[0] == {"keep_together": "speaker"}


def test_copies_in_several_columns_or_with_gaps_are_refused():
    frame, three, gaps = noise(400), draws(3, 400), draws(5, 400) == 0
    size = noise(400, 1).m0
    for table, keys, named in [
        (frame.assign(label=three, u=(three == 2) * 1, z=size, v=(three != 0) * 1), {}, ["u", "v"]),
        (frame.assign(u=frame.label.map({0: "well", 1: "ill"}).mask(gaps, "?")), {}, ["u"]),
        (frame.assign(u=(frame.label * 5).mask(gaps)), {"missing": "impute"}, ["u"]),
        (frame.assign(u=size.mask(gaps), label=size * 3), {"missing": "impute", "regression": True}, ["u"]),
        (frame.assign(u=size, label=size > 0.4), {}, ["u"]),
        (frame.assign(label=(frame.m1 - 2 * frame.m4).round(3)), {"regression": True}, ["m1", "m4"]),
    ]:
        ignore, *others = cures(table, "gives? the label|order of their labels", **keys)
        assert ignore == {"ignore": named} and not Planned(table, **keys, **ignore).data.remarks
        assert Planned(table, **keys, **{key: names for each in others for key, names in each.items()}).data.remarks


@pytest.mark.parametrize("seed", range(5))
def test_classes_that_are_separable_by_nature_are_not_refused(seed):
    frame = noise(300, seed).assign(m0=lambda f: f.m0 + 6 * f.label, flag=lambda f: f.index % 2)
    assert Planned(frame).data.remarks


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine])
@pytest.mark.parametrize("kind", range(3))
def test_two_classes_of_iris_or_wine_are_not_refused(load, kind):
    frame = load(as_frame=True).frame
    for table in (frame[frame.target != kind], frame.assign(target=frame.target == kind)):
        assert Planned(table).data.outputs == 2


def test_people_numbered_inside_an_array_get_a_line_that_keeps_them_together():
    frame = people()
    numbers = frame.patient_id.str[1:].astype(int) * 37 % 101
    arrays = as_arrays(frame.assign(m6=numbers))
    with pytest.raises(study.InputError, match="keep_together: x6"):
        Planned(arrays)
    assert are_apart(Planned(arrays, keep_together="x6").values(numbers))


def test_copies_stay_together_under_an_order_and_without_their_counter():
    frame = pd.concat([noise(150)] * 2).assign(run=np.repeat([1, 2], 150))
    timed = frame.drop(columns="run").assign(day=frame.index + 20 * frame.run)
    assert are_apart(Planned(timed, order_by="day").values(frame.index))
    ignore, independent = cures(frame, "differ only in 'run'")
    assert are_apart(Planned(frame, **ignore).values(frame.index))
    assert Planned(frame, **independent).data.input_shape == [7]
    assert Planned(frame.assign(label=draws(2, 300))).data.input_shape == [7]  # an experiment under two conditions


@pytest.mark.parametrize("form", ["%.3f", "%.4g"])
def test_a_test_file_of_rounded_training_rows_is_refused(form):
    frame = noise(300).assign(m0=lambda f: f.m0 * np.pi, m1=lambda f: f.m1 / 3)
    frame.iloc[:60].to_csv("test.csv", index=False, float_format=form)
    (cure,) = cures(frame, "examples in test are in train too, apart from rounding", test="test.csv")
    assert Planned(frame, test="test.csv", **cure).data.remarks


@pytest.mark.parametrize("width", [1, 2, 3])
def test_rows_that_are_near_by_chance_are_accepted(width):
    assert not Planned(
        as_arrays(noise(20000, 0, width), "_train") | as_arrays(noise(500, 1, width), "_test")
    ).data.remarks


def test_a_third_category_in_validation_is_refused():
    noise(50, 1).assign(hand=["both", *draws(["left", "right"], 49)]).to_csv("val.csv", index=False)
    frame = noise().assign(hand=draws(["left", "right"]))
    lines = cures(frame, "val has both, and the model knows only left, right", validation="val.csv")
    assert [Planned(frame, validation="val.csv", **line).examples.splits["val"].x[0, -1] for line in lines] == [0, 1]


def test_a_few_prices_are_not_taken_for_classes():
    assert {"regression": True} in cures(noise().assign(label=draws([9, 19, 29, 49, 79, 99])), "6 different whole")


def test_one_refusal_has_all_lines_for_a_regression_without_a_header():
    document = file(noise())
    noise().drop(columns="label").to_csv("data.csv", index=False, header=False)
    with pytest.raises(study.InputError, match="has no header") as refusal:
        prepare(search_spaces.load(document))
    document["dataset"] |= yaml.safe_load(str(refusal.value).split("\n", 1)[1])
    assert prepare(search_spaces.load(document)).plan.regression
