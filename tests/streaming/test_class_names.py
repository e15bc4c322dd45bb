from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from study.core.errors import InputError
from study.core.splits import UNITS
from study.data import readers
from tests.streaming.studies import planned

SHADES = {"cat": 0, "dog": 60, "fox": 120, "owl": 180}
FOLDERS = """
from torch.utils.data import ConcatDataset, Dataset, Subset, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

def folder(name, kind=ImageFolder, **keys):
    return kind(name, PILToTensor(), **keys)

class Wrapper(Dataset):
    def __init__(self, inner, label=lambda y: y):
        self.inner, self.label = inner, label
    def __len__(self):
        return len(self.inner)
    def __getitem__(self, index):
        x, y = self.inner[index]
        return x, self.label(y)

class Backwards(ImageFolder):
    def find_classes(self, directory):
        names = super().find_classes(directory)[0][::-1]
        return names, {name: number for number, name in enumerate(names)}

def load():
    return """


@pytest.fixture
def read(write, tmp_path):
    domains = {"photo": "cat dog fox", "sketch": "dog fox", "art": "cat dog fox", "wild": "cat fox owl"}
    for number, (domain, names) in enumerate(domains.items()):
        for name in names.split():
            (tmp_path / domain / name).mkdir(parents=True)
            for copy in range(4):
                Image.new("L", (2, 2), SHADES[name] + 4 * number + copy).save(tmp_path / domain / name / f"{copy}.png")

    def read(result, **keys):
        (tmp_path / "folders.py").write_text(FOLDERS + result)
        prepared = planned(write(dataset={"name": "./folders.py:load", **keys}, model="linear"))
        return prepared.plan.trials[0].specification.data, *prepared.examples.values()

    return read


@pytest.mark.parametrize(
    ("result", "classes", "was_right"),
    [
        ("folder('photo'), folder('art')", "cat dog fox", True),
        ("folder('photo', Backwards)", "fox dog cat", True),
        ("ConcatDataset([folder('photo'), folder('sketch')]), folder('art')", "cat dog fox", False),
        ("[Wrapper(part) for part in random_split(folder('sketch') + folder('photo'), [14, 6])]", "cat dog fox", False),
        ("folder('photo'), Subset(folder('wild'), range(10))", "cat dog fox owl", False),
    ],
)
def test_each_image_has_the_class_of_its_folder(read, result, classes, was_right):
    data, examples = read(result)
    assert examples.classes == tuple(classes.split())
    for split in examples.splits.values():
        shades = split.x.read(split.x.items).inputs[:, 0, 0, 0].numpy() // 60 * 60
        assert [SHADES[examples.classes[label]] for label in split.y] == shades.tolist()
    if was_right:  # its fingerprint is the one that it had by numbers
        assert data.fingerprint == replace(examples, classes=("0", "1", "2")).fingerprint()


@pytest.mark.parametrize(
    "result", ["Wrapper(folder('photo'), lambda y: y % 2)", "folder('photo', target_transform=bool)"]
)
def test_labels_that_the_dataset_changes_get_no_names(read, result):
    _, examples = read(result)
    assert examples.classes == ("0", "1")
    assert np.bincount(examples.splits["train"].y).min() > 2


def test_numbers_that_disagree_and_cannot_be_named_are_refused(read):
    with pytest.raises(InputError, match=r"'\w+' is \d in \w+, and '\w+' is \d in \w+: have the Datasets return"):
        read("folder('photo'), Wrapper(folder('sketch'), lambda y: 1 - y)")


@pytest.fixture
def scans(tmp_path):
    """Each of 20 people has four images, whose shade divided by 4 is the person's number."""
    for shade in range(80):
        who = shade // 4
        for name in (f"scans/{'ab'[who % 2]}/Subject-{who}/{shade}.png", f"faces/subject{who}/{shade}.png"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2), shade).save(tmp_path / name)


@pytest.mark.parametrize(
    ("result", "keys", "are_apart"),
    [
        ("folder('scans')", {}, True),
        ("Wrapper(Subset(folder('scans'), range(79, 9, -1)) + Subset(folder('scans'), range(10)))", {}, True),
        ("folder('scans')", {"keep_together": False}, False),
        ("folder('faces')", {}, False),
    ],
)
def test_the_images_of_one_person_stay_in_one_split_unless_that_is_the_class(read, scans, result, keys, are_apart):
    data, examples = read(result, **keys)
    train, test = ({*(s.x.read(s.x.items).inputs[:, 0, 0, 0] // 4).tolist()} for s in examples.splits.values())
    assert train.isdisjoint(test) == are_apart == (UNITS in examples.splits["train"].extras)
    assert readers.find_again(data).fingerprint() == data.fingerprint


def test_a_random_split_that_divides_a_person_is_refused(read, scans):
    with pytest.raises(InputError, match=r"(?s)values of subject in test are in train too.*keep_together: false"):
        read("random_split(folder('scans'), [60, 20])")
