import codecs
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import search_spaces
from search_spaces import StudyFileError, load, paper

CLEAN = """\
name: café
dataset: digits
seeds: [1, 2]
optimizer: {lr: 0.01}
methods:
  cvar: {beta: [0.1, 0.5]}
"""


def meaning(space):
    return space.name, space.file.seeds, [(p.method, p.parameters, p.recipe.optimizer) for p in space.points]


def write(tmp_path, content):
    path = tmp_path / "mes études" / "study one.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def grid(written):
    return [
        p.parameters["gamma"] for p in load({"dataset": "digits", "methods": {"tilted": {"gamma": written}}}).points
    ]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.01", "1e-2"),
        CLEAN.replace("0.01", "'0.01'").replace("0.5", ".5").replace("0.1,", "1E-1,"),
        CLEAN.replace("digits", "Digits"),
        CLEAN.replace("digits", "{name: digits}").replace("[1, 2]", "[1, 2, 1]"),
        f"---\n# a comment\n{CLEAN}...\n",
        f"{CLEAN}---\n",
        CLEAN.replace("[1, 2]", "[1,2]").replace("0.1, ", "0.1,"),
        CLEAN.replace("{lr: 0.01}", "\n  <<: {lr: 0.5, momentum: 0.9}\n  lr: 0.01"),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, saved):
    assert meaning(load(write(tmp_path, saved))) == meaning(load(write(tmp_path, CLEAN)))


def test_words_that_older_yaml_reads_as_other_things_stay_words(tmp_path):
    space = load(
        write(tmp_path, "name: no\ndataset: digits\nmethods: {2024: {criterion: mean}, on: {criterion: mean}}")
    )
    assert (space.name, [point.method for point in space.points]) == ("no", ["2024", "on"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("seeds", "seed"), "line 3: seed: unknown key: did you mean 'seeds'?"),
        (("{lr:", "{lrr:"), "line 4: optimizer.lrr: unknown key: did you mean 'lr'?"),
        (("name: café", "seeds: 3"), "line 3: seeds: this key is repeated (first on line 1)"),
        (("digits", "digit"), "line 2: dataset: unknown data set 'digit': did you mean 'digits'?"),
        (("0.01", "fast"), "line 4: optimizer.lr: must be a valid number, not 'fast'"),
        (("0.01", "true"), "optimizer.lr: must be a number, not true"),
        (("0.01", "-1"), "optimizer.lr: must be greater than 0, not -1"),
        (("0.01", ".nan"), "line 4: .nan is not a finite number"),
        (("0.01", "[0.1, 0.2]"), "A grid goes inside a method"),
        (("[1, 2]", "0"), "line 3: seeds: write a count from 1"),
        (("[1, 2]", "[1, -2]"), "line 3: seeds.1: must be greater than or equal to 0"),
        (("[0.1, 0.5]", "[]"), "line 6: methods.cvar.beta: this list is empty"),
        (("[0.1, 0.5]", "0,5"), "write decimals with a point"),
        (("[0.1, 0.5]", "[0,05]"), "line 6: a comma ends a value"),
        (("[0.1, 0.5]", "[0,1, 0,5]"), "line 6: a comma ends a value"),
        (("beta: [0.1, 0.5]", "model: [{hidden: 4}, {hidden: 8}]"), "write each key with a dot"),
        (("[0.1, 0.5]", "{linspce: [0, 1, 2]}"), "did you mean 'linspace'?"),
        (("[0.1, 0.5]", "{logspace: [-3, 0, 4]}"), "logspace takes its end points"),
        (("[0.1, 0.5]", "{linspace: [0, 1, 2.5]}"), "the count must be a whole number"),
        (("beta:", "optimiser.lr:"), "did you mean 'optimizer'?"),
        (("beta: [0.1, 0.5]", "optimizer.lr: [0.1, 0]"), "line 6: methods.cvar.optimizer.lr: must be greater than 0"),
        (("  cvar", "\tcvar"), "line 6: this is not valid YAML"),
        (("[1, 2]", "[1, 2"), "from line 3 on"),
        (("dataset: digits\n", ""), "no data set is given"),
        (("café", "!!python/object/apply:os.getcwd []"), "line 1: YAML tags such as"),
        (("seeds: [1, 2]", "seeds: &a [*a]"), "*a needs a complete &a before it"),
        (("seeds: [1, 2]", "---"), "a second YAML document"),
        (("name: café", "select: {metrik: val_acc}"), "select.metrik: unknown key: did you mean 'metric'?"),
        (("name: café", "resources: {cpu: 1.5}"), "resources.cpu: must be a whole number, or a fraction"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_cure(tmp_path, change, message):
    path = write(tmp_path, CLEAN.replace(*change))
    with pytest.raises(StudyFileError, match=re.escape(message)) as refusal:
        load(path)
    assert str(refusal.value).startswith(str(path))


BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(20)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("- a list", "holds no keys"),
        (CLEAN.encode("latin-1"), "line 1: this is not UTF-8 text"),
        (b"\0\1\2", "this is not YAML text"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
        (BOMB, "limit of 200,000 values"),
        ("a: " + "[" * 30 + "]" * 30, "nested more than 20 deep"),
        ("a: " + "[" * 50_000, "nest"),
        (CLEAN.replace("[0.1, 0.5]", "{linspace: [0, 0.9, 50001]}"), "100,002 trials, past the limit of 100,000"),
        (CLEAN.replace("[0.1, 0.5]", "{linspace: [0, 0.9, 1e12]}"), "from 1 to 100,000"),
        (CLEAN.replace("[1, 2]", "1000000000"), "from 1 to 100,000"),
        (
            CLEAN + "  many:\n" + "".join(f"    a{i}: {{linspace: [0, 1, 100000]}}\n" for i in range(9000)),
            "past the limit",
        ),
    ],
    ids=range(12),
)
def test_files_past_the_limits_or_of_another_kind_are_refused(tmp_path, content, message):
    with pytest.raises(StudyFileError, match=re.escape(message)):
        load(write(tmp_path, content))


def test_a_missing_file_offers_the_nearest_preset_and_a_folder_is_no_file(tmp_path):
    with pytest.raises(StudyFileError, match="did you mean 'demo'"):
        load("dmeo")
    with pytest.raises(StudyFileError, match="cannot be read"):
        load(tmp_path)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.floats(1e-6, 1e6), st.floats(1e-6, 1e6), st.integers(1, 12))
def test_generators_agree_with_numpy(first, last, count):
    assert grid({"linspace": [-first, last, count]}) == pytest.approx(
        np.linspace(-first, last, count), rel=1e-11, abs=1e-13 * max(first, last)
    )
    assert grid({"logspace": [first, last, count]}) == pytest.approx(np.geomspace(first, last, count), rel=1e-11)


def test_generated_points_are_the_numbers_that_one_would_write():
    assert grid({"linspace": [-0.3, 0.6, 10]}) == [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    assert grid({"logspace": [1e-3, 1, 4]}) == [0.001, 0.01, 0.1, 1]


def test_axes_multiply_with_the_last_moving_fastest():
    space = load({"dataset": "digits", "methods": {"softad": {"theta": [0.01, 0.1], "optimizer.lr": [0.1, 0.01]}}})
    points = [(point.parameters["theta"], point.recipe.optimizer.lr) for point in space.points]
    assert points == [(0.01, 0.1), (0.01, 0.01), (0.1, 0.1), (0.1, 0.01)]


def test_what_is_left_out_is_the_papers_protocol_but_for_the_threshold():
    bare, preset = load({"dataset": "fashion_mnist", "threshold": "learned"}), load("fashion-mnist")
    assert meaning(bare)[1:] == meaning(preset)[1:]
    assert (bare.file.epochs, len(bare.points), bare.points[0].recipe.model.hidden) == (250, 50, [1000])
    radii = [point.parameters["radius"] for point in preset.points if point.method == "dro"]
    assert radii == pytest.approx((1 / (1 - np.linspace(0, 0.9, 10)) - 1) ** 2 / 2, rel=1e-11)


def test_a_count_of_seeds_starts_with_the_papers_and_never_changes():
    assert paper.seeds(7) == [17716, 961412, 457707, 491380, 1029701, 715802448, 1810311908]
    assert paper.seeds(1000)[:7] == paper.seeds(7)
    assert len(set(paper.seeds(1000))) == 1000


@pytest.mark.parametrize("name", search_spaces.presets())
def test_every_preset_loads_under_its_own_name(name):
    assert load(name).name == name


def test_tasks_take_the_files_keys_unless_they_give_their_own():
    tasks = [{"model": {"hidden": 4}, "name": "narrow"}, {"optimizer": {"lr": 0.5}}]
    space = load({"dataset": "digits", "model": {"hidden": [8]}, "tasks": tasks, "methods": {"mean": None}})
    found = [(point.task, point.recipe.model.hidden, point.recipe.optimizer.lr) for point in space.points]
    assert found == [("narrow", [4], 0.1), ("digits", [8], 0.5)]
    with pytest.raises(StudyFileError, match="give each a 'name'"):
        load({"dataset": "digits", "tasks": [{}, {}]})


def test_set_reaches_every_kind_of_key_and_is_kept_in_the_text(tmp_path):
    changes = [
        "dataset=fashion_mnist",
        "dataset.root=here",
        "epochs=3",
        "methods.cvar=null",
        "methods.tilted.gamma=[1, 2]",
        "methods.tilted.gamma.linspace=[0, 1, 2]",
        "methods.tilted.optimizer.lr=1e-3",
    ]
    space = load(write(tmp_path, CLEAN), changes)
    assert [(p.parameters, p.recipe.optimizer.lr, p.recipe.dataset.root) for p in space.points] == [
        ({"gamma": 0}, 0.001, "here"),
        ({"gamma": 1}, 0.001, "here"),
    ]
    assert meaning(load(write(tmp_path, space.text))) == meaning(space)


def test_a_path_is_relative_to_where_it_was_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, key = write(tmp_path, CLEAN), ("dataset", "root")
    assert load(path).document.path(key, "x") == path.parent / "x"
    assert load(path, ["dataset={name: fashion_mnist, root: x}"]).document.path(key, "x") == tmp_path / "x"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("epochs", "write KEY=VALUE"),
        ("epoch=3", "--set epoch: epoch: unknown key: did you mean 'epochs'?"),
        ("optimiser.lr=3", "--set optimiser.lr: optimiser: unknown key: did you mean 'optimizer'?"),
        ("epochs.x=3", "is the single value 20"),
        ("seeds.9=3", "a position in a list, from 0 to 4"),
        ("methods.cvr=null", "has no methods.cvr"),
        ("epochs=[1", "not valid YAML"),
    ],
)
def test_a_wrong_set_is_blamed_on_the_flag(change, message):
    with pytest.raises(StudyFileError, match=re.escape(message)):
        load("demo", [change])


def test_a_dict_may_hold_python_sequences_and_is_not_changed():
    study = {"dataset": "digits", "seeds": range(2), "methods": {"cvar": {"beta": np.linspace(0, 0.5, 2)}}}
    space = load(study, {"epochs": 1})
    assert (space.file.seeds, [point.parameters["beta"] for point in space.points]) == ([0, 1], [0, 0.5])
    assert "epochs" not in study
    with pytest.raises(StudyFileError, match="write code as"):
        load({"dataset": "digits", "model": print})


def test_set_reaches_tasks_that_have_their_own_section():
    space = load("paper", ["dataset.root=data", "model=linear", "optimizer.lr=0.5"])
    found = {(p.recipe.dataset.root, p.recipe.model.name, p.recipe.optimizer.lr) for p in space.points}
    assert (found, len({point.task for point in space.points})) == ({("data", "linear", 0.5)}, 4)
    with pytest.raises(StudyFileError, match=r"--set dataset\.nonsense"):
        load("paper", ["dataset.nonsense=1"])


def test_set_changes_one_value_of_what_a_task_or_a_default_supplies():
    file = {"dataset": "digits", "optimizer": {"name": "adam"}, "tasks": [{"name": "a"}, {"name": "b"}]}
    space = load(file, ["tasks.0.optimizer.lr=0.5", "methods.cvar.beta=0.5", "methods.dro=null"])
    assert {(p.task, p.recipe.optimizer.name, p.recipe.optimizer.lr == 0.5) for p in space.points} == {
        ("a", "adam", True),
        ("b", "adam", False),
    }
    assert {point.method for point in space.points} == {"cvar", "flooding", "softad", "tilted"}


def test_a_path_from_home_and_a_name_with_any_letters(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = write(tmp_path, CLEAN.replace("café", "no\u00a0break"))
    space = load(f"~/{path.relative_to(tmp_path)}")
    assert (space.document.folder, space.name) == (path.parent, "no\u00a0break")
