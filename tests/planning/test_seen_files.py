"""Whatever a plugin reads or runs counts in its trials' identities, or is refused."""

import json
import os
import sqlite3
import sys
import zipfile
from contextlib import closing

import pandas as pd
import pytest
import safetensors.torch
import torch

import search_spaces
import study
from search_spaces.bundle import bundle
from study.planning.code import submitted
from tests import in_process
from tests.planning.test_packages import study_in, why, write

CRITERION = """import importlib, json, pathlib, pydoc, runpy, sys, criteria
HERE = pathlib.Path(__file__).parent
def read(name="k.json"):
    return json.loads((HERE / name).read_text())
def run(text):
    exec(text, scope := {{}})
    return scope["K"]
{top}
class Scaled(criteria.Criterion):
    def __init__(self, source="k.json"):
        super().__init__()
        self.source = source
    def forward(self, losses, epoch):
        return ({factor}) * losses.mean(-1)
"""
FILES = {"k.json": "1", "far/scales.py": "from deeper import K", "far/deeper.py": "K = 1", "text.py": "K = 1"}
METHOD = {"m": {"criterion": "./m.py:Scaled"}}


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "far")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # which would hide an edit within the same second
    yield
    for name in ("scales", "deeper", "zipped"):
        sys.modules.pop(name, None)


def plugin(folder, factor, top="", methods=METHOD):
    return study_in(write(folder, FILES | {"m.py": CRITERION.format(factor=factor, top=top)}), methods)


def losses(file, out):
    in_process.train(file, out)
    return study.load(out).trials()["test_loss"].tolist()


@pytest.mark.parametrize(
    ("factor", "top", "edited"),
    [
        ("K", "K = read()", "k.json"),
        ("read()", "", "k.json"),
        ("cached()", "import functools; cached = functools.cache(read)", "k.json"),
        ("read('.conf/k.json')", "", ".conf/k.json"),
        ("run((HERE / 'text.py').read_text())", "", "text.py"),
        ("K", "K = runpy.run_path(str(HERE / 'text.py'))['K']", "text.py"),
        ("importlib.import_module('dee' + 'per').K", "", "far/deeper.py"),
        ("__import__('dee' + 'per').K", "", "far/deeper.py"),
        ("pydoc.locate('deeper.K')", "", "far/deeper.py"),
    ],
)
def test_an_edit_to_what_it_reads_trains_it_again(tmp_path, factor, top, edited):
    file, out = plugin(write(tmp_path, {".conf/k.json": "1"}), factor, top)
    before, text = losses(file, out), (tmp_path / edited).read_text()
    assert why(file, out) == [""]
    write(tmp_path, {edited: text.replace("1", "3")})
    assert why(file, out) == [f"./{edited} was edited (1)"]
    assert before != losses(file, out) == losses(*plugin(tmp_path / "plain", "3"))
    write(tmp_path, {edited: text})
    assert why(file, out) == [""]


def test_a_module_that_was_imported_before_counts_with_its_imports(tmp_path):
    file, out = plugin(tmp_path, "importlib.import_module('sca' + 'les').K")
    __import__("scales")
    losses(file, out)
    write(tmp_path, {"far/deeper.py": "K = 3"})
    assert why(file, out) == ["./far/deeper.py was edited (1)"]


def test_a_package_whose_source_cannot_be_stored_counts(tmp_path):
    def pack(text):
        with zipfile.ZipFile(tmp_path / "z.zip", "w") as packed:
            packed.writestr("zipped.py", text)

    pack("K = 1")
    sys.path.append(str(tmp_path / "z.zip"))
    losses(*(both := plugin(tmp_path, "K", "from zipped import K")))
    pack("K = 3")
    assert why(*both) == ["./z.zip was edited (1)"]


@pytest.mark.parametrize(("name", "keys"), [("'w.safetensors'", {}), ("self.source", {"source": "w.safetensors"})])
def test_weights_that_compiled_code_opens_count(tmp_path, name, keys):
    safetensors.torch.save_file({"k": torch.ones(())}, tmp_path / "w.safetensors")
    top, methods = "from safetensors.torch import load_file", {"m": METHOD["m"] | keys}
    losses(*(both := plugin(tmp_path, f"load_file(HERE / {name})['k']", top, methods)))
    safetensors.torch.save_file({"k": torch.zeros(())}, tmp_path / "w.safetensors")
    assert why(*both) == ["./w.safetensors was edited (1)"]


def store_factor(file, factor):
    file.parent.mkdir(exist_ok=True)
    frame = pd.DataFrame({"k": [factor]})
    if file.suffix == ".db":
        with closing(sqlite3.connect(file)) as connection:
            frame.to_sql("t", connection, if_exists="replace")
    elif file.suffix:
        getattr(frame, f"to_{file.suffix[1:]}")(file)
    else:
        file.write_text(str(factor))


@pytest.mark.parametrize(
    ("factor", "name"),
    [
        ("pd.read_parquet(HERE / 'k.parquet').k.item()", "./k.parquet"),
        ("pq.read_table(HERE / 'tables' / NAME)['k'][0].as_py()", "./tables/k.parquet"),
        ("pd.read_feather(HERE / 'k.feather').k.item()", "./k.feather"),
        ("first(HERE / 'k.db')", "./k.db"),
        ("first(f'file:{HERE}/k.db?mode=ro', uri=True)", "./k.db"),
        ("read('.env')", "./.env"),
        ("read('../.conf/k')", "../.conf/k"),
    ],
)
def test_tables_databases_and_hidden_files_count(tmp_path, factor, name):
    top = """import contextlib, sqlite3, pandas as pd, pyarrow.parquet as pq
NAME = 'k.parquet'
def first(*place, **keys):
    with contextlib.closing(sqlite3.connect(*place, **keys)) as connection:
        return connection.execute('select k from t').fetchone()[0]"""
    both = plugin(tmp_path / "a", factor, top)
    store_factor(tmp_path / "a" / name, 1)
    before = losses(*both)
    assert why(*both) == [""]
    store_factor(tmp_path / "a" / name, 3)
    assert why(*both) == [f"{name} was edited (1)"]
    assert losses(*both) != before


def test_a_table_that_only_other_code_names_does_not_count_and_nor_does_a_database_that_it_writes(tmp_path):
    top = """import contextlib, sqlite3
TABLE = HERE / 'data.parquet'
def data():
    return TABLE
def logged():
    with contextlib.closing(sqlite3.connect(HERE / 'log.db')) as connection, connection:
        return connection.execute('insert into t (k) values (1)').rowcount"""
    for name in ("data.parquet", "log.db"):
        store_factor(tmp_path / name, 1)
    both = plugin(tmp_path, "logged()", top)
    assert not pd.isna(losses(*both)).any()
    store_factor(tmp_path / "data.parquet", 3)
    assert why(*both) == [""]


@pytest.mark.parametrize("rest", ["", "WIDTH=4\n"])
def test_a_new_key_in_a_hidden_file_trains_nothing_again(tmp_path, rest):
    both = plugin(tmp_path, "1 + 0 * len((HERE / '.env').read_text() + (HERE / '.token').read_text())")
    write(tmp_path, {".env": f"# keys\nexport API_KEY='one'\n{rest}", ".token": "one"})
    assert not pd.isna(losses(*both)).any()
    write(tmp_path, {".env": f"export API_KEY='two'\n{rest}", ".token": "two"})
    assert why(*both) == [""]
    write(tmp_path, {".env": "export API_KEY='two'\nWIDTH=8"})
    assert why(*both) == ["./.env was edited (1)"]


def test_the_file_of_a_later_setting_counts_and_another_studys_does_not(tmp_path):
    write(tmp_path, {"b.json": "2", "c.json": "3"})
    file, out = plugin(tmp_path, "read(self.source)", methods={"m": METHOD["m"] | {"source": ["k.json", "b.json"]}})
    assert len(set(losses(file, out))) == 2
    study.plan(file, tmp_path / "other", set={"methods.m.source": "c.json"})
    assert why(file, out) == [""]
    write(tmp_path, {"b.json": "4"})
    assert why(file, out) == ["./b.json was edited (2)"]


def test_a_file_that_is_first_opened_later_fails_the_trial_with_the_line_that_mends_it(tmp_path):
    file, out = plugin(tmp_path, "read() if epoch > 1 else 1")
    file.write_text(file.read_text().replace("epochs: 1", "epochs: 2"))
    store = in_process.train(file, out)
    record = store.records(store.plan().trials[0].training)[-1]
    line = '__files__ = ["k.json"]'
    assert record.status == "failed" and line in record.error
    plugin(tmp_path, "read() if epoch > 1 else 1", line)[0].write_text(
        file.read_text().replace("epochs: 1", "epochs: 2")
    )
    in_process.train(file, out)
    assert study.load(out).status().counts["complete"] == 1


@pytest.mark.parametrize(
    ("factor", "top"),
    [
        ("read()", "__files__ = []"),
        ("1 + 0 * len((HERE / 'k.json').read_text())", "open(HERE / 'k.json', 'a').close()"),
    ],
)
def test_its_own_log_does_not_count_and_nor_does_what_it_says_is_harmless(tmp_path, factor, top):
    losses(*(both := plugin(tmp_path, factor, top)))
    write(tmp_path, {"k.json": "3"})
    assert why(*both) == [""]


def test_a_project_that_is_submitted_or_moved_trains_nothing_again(tmp_path):
    file, out = plugin(tmp_path / "a", "read()")
    losses(file, out)
    space = search_spaces.load(file)
    submitted.write(space.document, sent := tmp_path / "job" / bundle(space, tmp_path / "job"))
    assert why(sent, out) == [""]
    assert why(*study_in((tmp_path / "a").rename(tmp_path / "b"), METHOD)) == [""]


@pytest.mark.parametrize("was_edited", [False, True])
def test_a_study_of_the_last_release_goes_on_unless_the_file_is_newer(tmp_path, monkeypatch, was_edited):
    file, out = plugin(tmp_path, "read()")
    with monkeypatch.context() as release:
        release.setattr("study.planning.code.seen.SeenFiles.attached", lambda _, plugin, *__: plugin)
        release.setattr("study.planning.code.seen.SeenFiles.found_more", lambda *_: False)
        losses(file, out)
    assert "k.json" not in json.dumps(list(json.loads((out / "plans/000001.json").read_text())["sources"].values())[-1])
    if was_edited:
        write(tmp_path, {"k.json": "3"})
    assert why(file, out) == ["./k.json was edited (1)" if was_edited else ""]
    losses(file, out)
    write(tmp_path, {"k.json": "4"})
    os.utime(tmp_path / "k.json", (0, 0))  # from now on the content decides
    assert why(file, out) == ["./k.json was edited (1)"]


KEYWORDS = """import criteria
class Drops(criteria.Criterion):
    def __init__(self, **kwargs):
        super().__init__()
    def forward(self, losses):
        return losses.mean(-1)
class ToItsBase(Drops):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
class Plain(Drops):
    def __init__(self):
        super().__init__()
class Reads(Drops):
    def __init__(self, **options):
        super().__init__()
        assert options["balance"] == "classes"
class Inherits(Reads):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
class Keeps(Drops):
    def __init__(self, **kwargs):
        super().__init__()
        self.options = dict(kwargs)
class Counts(Drops):
    def __init__(self, num_examples=7):
        super().__init__()
"""


def test_a_key_that_kwargs_would_drop_is_applied_by_the_study(tmp_path):
    names = ("Drops", "ToItsBase", "Plain")
    methods = {name: {"criterion": f"./m.py:{name}", "balance": "classes"} for name in names}
    methods["unbalanced"] = {"criterion": "./m.py:Plain"}
    found = losses(*study_in(write(tmp_path, {"m.py": KEYWORDS}), methods))
    assert found == [found[2]] * 3 + [found[-1]] and found[2] != found[-1]


def test_an_argument_with_two_readings_is_refused_with_its_cure(tmp_path):
    keeps, counts = {"criterion": "./m.py:Keeps", "balance": "classes"}, {"criterion": "./m.py:Counts"}
    write(tmp_path, {"m.py": KEYWORDS})
    clashes = [
        (keeps | {"criterion": f"./m.py:{name}"}, "as in own_balance") for name in ("Keeps", "Reads", "Inherits")
    ]
    for method, cure in (*clashes, (counts, "num_examples: 7")):
        with pytest.raises(study.InputError, match=cure):
            why(*study_in(tmp_path, {"m": method}))
    keeps["own_balance"] = keeps.pop("balance")
    assert len(why(*study_in(tmp_path, {"a": keeps, "b": counts | {"num_examples": 7}}))) == 2
