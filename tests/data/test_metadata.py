"""Splits and groups of a folder of images, from further folders and from tables. An image's shade is its number."""

import re

import pytest
from PIL import Image

import search_spaces
import study
from study.core.errors import InputError
from study.data import readers
from study.planning.planner import prepare
from study.planning.study_file import as_input_error

BIRDS = "img_id,img_filename,y,split,place,place_filename\n" + "".join(
    f"{n},{n % 3}.Species/{n}.png,{n % 2},{(0, 0, 1, 2)[n // 4]},{n // 2 % 2},/o/ocean/{n}.png\n" for n in range(16)
)


def save(path, number, side=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (side, side), number).save(path)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(16):
        save(tmp_path / f"birds/{n % 3}.Species/{n}.png", n)
        save(tmp_path / f"pets/{('train', 'train', 'val', 'test')[n // 4]}/{('cat', 'dog')[n % 2]}/{n}.png", n)
    (tmp_path / "birds/metadata.csv").write_text(BIRDS)


@as_input_error()
def planned(**dataset):
    file = {"dataset": dataset, "model": "linear", "methods": {"mean": {}}, "seeds": 1}
    prepared = prepare(search_spaces.load(file))
    data = prepared.plan.trials[0].specification.data
    return data, prepared.examples[data.key]


def rows(examples):
    """Each image's split, class and group, by its number."""
    found = {}
    for name, split in examples.splits.items():
        for row, number in enumerate(split.x[:, 0, 0, 0].tolist()):
            group = examples.groups[split.extras["groups"][row]] if "groups" in split.extras else None
            found[number] = (name, examples.classes[split.y[row]], group)
    return found


def test_a_table_like_that_of_waterbirds(tmp_path):
    data, examples = planned(path="./birds", split_column="split", group=["y", "place"])
    splits = ("train", "train", "val", "test")
    assert rows(examples) == {n: (splits[n // 4], str(n % 2), f"y={n % 2}, place={n // 2 % 2}") for n in range(16)}
    assert planned(path="./birds", split_column="split")[0].fingerprint == data.fingerprint
    assert rows(readers.find_again(data, (tmp_path / "birds").rename(tmp_path / "moved"))) == rows(examples)


def test_whole_numbers_may_have_decimals_and_two_spellings_are_never_merged(tmp_path):
    keys = {"path": "./birds", "split_column": "split", "group": "place"}
    expected = rows(planned(**keys)[1])
    (tmp_path / "birds/metadata.csv").write_text(re.sub(r",(\d),(\d),(\d),", r",\1.0,\2.0,\3.000e+00,", BIRDS))
    assert rows(planned(**keys)[1]) == expected
    (tmp_path / "birds/metadata.csv").write_text(BIRDS.replace("1,/o/ocean/15", "1.0,/o/ocean/15"))
    with pytest.raises(
        InputError, match=r"'1.0' and '1' in 'place' differ only.*\n  recode: .place: .\"1.0\": \"1\".."
    ):
        planned(**keys)


def test_two_tables_like_those_of_celeba(tmp_path, caplog):
    for n in range(9):
        save(tmp_path / f"faces/aligned/{n:06}.png", n)
    attributes = "".join(f"{n:06}.png,{(-1, 1)[n % 2]},{(-1, 1)[n < 3]}\n" for n in range(9))
    (tmp_path / "attributes.csv").write_text(f"image_id,Blond_Hair,Male\n{attributes}")
    parts = ["train"] * 5 + ["Valid", "test", "test_2024"]
    lines = "".join(f"{n:06}.png;{parts[n]}\n" for n in reversed(range(8)))
    (tmp_path / "parts.csv").write_text(f"image_id;partition\n{lines}")
    keys = {"label": "Blond_Hair", "split_column": "partition", "group": ["class", "Male"]}
    examples = planned(path="./faces", metadata=["attributes.csv", "parts.csv"], relabel={"1": "blond"}, **keys)[1]
    labels = ("-1", "blond")
    assert rows(examples) == {
        n: (parts[n].replace("Valid", "val"), labels[n % 2], f"class={labels[n % 2]}, Male={(-1, 1)[n < 3]}")
        for n in range(8)
    }
    assert "no row for 1 images, which are left out: aligned/000008.png" in caplog.text


def test_groups_alone_leave_the_folders_their_meaning(tmp_path):
    plain = planned(path="./pets")[0]
    (tmp_path / "pets/metadata.csv").write_text("file,site\n" + "".join(f"{n}.png,s{n % 3}\n" for n in range(12)))
    data, examples = planned(path="./pets", group="site")
    assert data.fingerprint == plain.fingerprint
    assert rows(examples)[9] == ("train", "dog", "s0") and rows(examples)[12] == ("test", "cat", None)
    assert rows(planned(path="./pets", group="class")[1])[12] == ("test", "cat", "cat")


def test_a_validation_folder_and_further_folders(tmp_path, caplog):
    data, examples = planned(path="./pets", validation="./pets/val")
    assert [rows(examples)[n][0] for n in range(0, 16, 4)] == ["train", "train", "val", "test"]
    for n in range(100, 140):
        save(tmp_path / f"pets/large/dog/{n}.png", n, side=5)
    assert planned(path="./pets", validation="./pets/val")[0].key == data.key and "large is not read" in caplog.text
    wider, examples = planned(path="./pets", validation="./pets/val", splits={"test_large": "./pets/large"})
    assert wider.fingerprint == data.fingerprint and rows(examples)[100] == ("test_large", "dog", None)


@pytest.mark.parametrize(
    ("old", "new", "keys", "message"),
    [
        ("", "", {"group": "plaec"}, "has no column 'plaec': did you mean 'place'"),
        ("place_filename", "place", {"group": "place"}, "two columns are headed 'place'"),
        ("0.Species/15.png", "0.Species/3.png", {}, "row 17, column 'img_filename': .* is in row 5 too"),
        ("0.Species/15.png", "0.Species/16.png", {}, "row 17.*the folder has no image"),
        ("15.png,1,2", "15.png,1,3", {}, "row 17, column 'split': '3' is no split"),
        ("15.png,1,2", "15.png,,2", {}, "row 17, column 'y' is empty"),
        ("/o/ocean/", "", {}, "file_column: img_filename"),
        ("", "", {"split_column": "img_id"}, "is no split"),
        ("", "", {"validation": 0.1}, "a validation split of its own"),
        ("", "", {"test": "./pets/test"}, "both say where that split is"),
        ("", "", {"path": "./pets"}, "metadata.csv does not exist"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, old, new, keys, message):
    (tmp_path / "birds/metadata.csv").write_text(BIRDS.replace(old, new))
    with pytest.raises(study.InputError, match=message):
        planned(**{"path": "./birds", "split_column": "split"} | keys)


def test_an_image_in_two_splits_and_an_empty_split_are_refused(tmp_path):
    with pytest.raises(study.InputError, match="is in both test and val"):
        planned(path="./pets", validation="./pets/test")
    with pytest.raises(study.InputError, match="is in both train and test"):
        planned(path="./pets", test="./pets/test")
    (tmp_path / "empty").mkdir()
    with pytest.raises(study.InputError, match="empty has no folder with images"):
        planned(path="./pets", splits={"test_empty": "./empty"})
