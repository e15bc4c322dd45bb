"""Plugins of several files: what is followed, what is hashed, and what an edit trains again."""

import json
import os
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import search_spaces
import study
from search_spaces.bundle import bundle
from study import plugins
from study.core.code import text_hash
from study.planning.code import submitted
from study.plugins import syntax
from study.plugins.references import bind
from study.store.store import Store
from tests import in_process

PACKAGE = {
    "lab/__init__.py": "",
    "lab/tail.py": """import criteria
from .weights import power

class Tail(criteria.Criterion):
    def forward(self, losses):
        import lab.shapes.bend
        return lab.shapes.bend.bent(losses, power()).mean(-1)
""",
    "lab/weights.py": "def power():\n    return 2\n",
    "lab/shapes/bend.py": "import scipy\n\ndef bent(x, power):\n    return (1 + x) ** power\n",
    "lab/unused.py": "",
    "other.py": """import criteria

class Other(criteria.Criterion):
    def forward(self, losses):
        return 2 * losses.mean(-1)
""",
}
METHODS = {"mean": {}, "tail": {"criterion": "./lab/tail.py:Tail"}, "other": {"criterion": "./other.py:Other"}}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def study_in(folder, methods=METHODS):
    file = {"dataset": "digits", "model": "linear", "seeds": 1, "epochs": 1, "methods": methods}
    return write(folder, {"s.yaml": yaml.safe_dump(file, sort_keys=False)}) / "s.yaml", folder / "out"


def why(file, out):
    return study.plan(file, out).methods["why"].tolist()


def bound(folder, reference="./main.py:value"):
    warnings = []
    plugin = bind(reference, folder, warnings.append)
    return plugin, " ".join(warnings)


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_an_edit_to_a_helper_retrains_its_trials_a_comment_none_and_the_old_trial_reruns(tmp_path):
    file, out = study_in(write(tmp_path / "first", PACKAGE))
    in_process.train(file, out)
    before = study.load(out).trials().set_index("method")
    folder = file.parent.rename(tmp_path / "moved")
    file, out = study_in(folder)
    write(
        folder,
        {name: f'"""About."""\n# A note\n{text}\n\n'.replace("(-1)", "( -1, )") for name, text in PACKAGE.items()},
    )
    write(folder, {"lab/unused.py": "x = 1"})
    assert why(file, out) == ["", "", ""]

    write(folder, {"lab/shapes/bend.py": PACKAGE["lab/shapes/bend.py"].replace("1 +", "2 +")})
    assert why(file, out) == ["", "./lab/shapes/bend.py was edited (1)", ""]
    store = in_process.train(file, out)
    after = study.load(out).trials().set_index("method")
    assert (after["trial_id"] == before["trial_id"]).tolist() == [True, False, True] and len(store.trainings()) == 4
    assert after["test_loss"]["tail"] != before["test_loss"]["tail"]

    shutil.rmtree(folder / "lab")
    for trials in (before, after):
        assert study.load(out).rerun(trials["trial_id"]["tail"], trust_code=True).identical
    write(folder, PACKAGE)
    assert why(file, out) == ["", "", ""]

    [record] = store.records(store.plan().trials[1].training)
    assert record.environment["libraries"] == f"scipy=={metadata.version('scipy')}"
    for plan in out.glob("plans/*.json"):
        plan.write_text(plan.read_text().replace("return 2\\n", "return 3\\n"))
    with pytest.raises(study.InputError, match="was altered"):
        study.load(out).rerun(after["trial_id"]["tail"], trust_code=True)


@pytest.mark.parametrize("reference", ["./lab/tail.py:Tail", "lab.tail:Tail"])
def test_what_the_first_release_stored_is_kept_and_then_followed(tmp_path, monkeypatch, reference):
    """It had one file of a plugin, and found the others on the path."""
    files = PACKAGE | {"lab/tail.py": PACKAGE["lab/tail.py"].replace(".weights", "lab.weights")}
    file, out = study_in(write(tmp_path, files), {"tail": {"criterion": reference}})
    sys.path.insert(0, str(tmp_path))
    source, module = files["lab/tail.py"], None if ".py" in reference else "lab.tail"
    old = {"attribute": "Tail", "revision": text_hash(source), "path": str(tmp_path / "lab/tail.py"), "module": module}
    with monkeypatch.context() as release:
        release.setattr(
            "study.planning.binder.plugin_of", lambda *_: plugins.Plugin(**old, source=None if module else source)
        )
        [trial] = in_process.train(file, out).plan().trials
    assert json.loads((out / "plans/000001.json").read_text())["settings"][0]["specification"]["plugins"] == {
        reference: old
    }
    assert study.load(out).rerun(trial.id, trust_code=True).identical
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]

    os.utime(tmp_path / "lab/weights.py")  # as by an edit since then
    assert study.plan(file, out).missing == 1
    os.utime(tmp_path / "lab/weights.py", (0, 0))
    assert [each.id for each in in_process.train(file, out).plan().trials] == [trial.id]
    assert len(Store(out).records(trial.training)) == 1
    write(tmp_path, {"lab/weights.py": "def power():\n    return 3\n"})
    assert why(file, out) == ["./lab/weights.py was edited (1)"]
    assert study.load(out).rerun(trial.id, trust_code=True).identical


HELP = "def get():\n    return 7\n"


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("import helpers; get = helpers.get", ["a.b/main.py", "a.b/helpers.py"]),
        ("from .helpers import get", ["a.b/main.py", "a.b/helpers.py"]),
        ("from ..up import get", ["a.b/main.py", "up.py"]),
        ("from up import get", ["a.b/main.py", "up.py"]),
        ("import p.q.r as r; get = r.get", ["main.py", "p/__init__.py", "p/q/r.py"]),
        ("from p.q import r; get = r.get", ["main.py", "p/__init__.py", "p/q/r.py"]),
        ("from p import *; get = s.get", ["main.py", "p/__init__.py", "p/s.py"]),
        ("from main.inner import get", ["main.py", "main/__init__.py", "main/inner.py"]),
        ("import importlib; get = importlib.import_module('helpers').get", ["main.py", "helpers.py"]),
        ("get = __import__('helpers').get", ["main.py", "helpers.py"]),
        (
            "from importlib import import_module as i\n__imports__ = ['p.q.*']\nget = i('p.q.' + 'r').get",
            ["main.py", "p/__init__.py", "p/q/r.py"],
        ),
        ("import sys\nsys.path.append(__file__[:-7] + 'p/q')\nfrom r import get", ["main.py", "p/q/r.py"]),
        ("if __name__ == '__main__':\n    import helpers\nget = lambda: 7", ["main.py"]),
        ("try:\n    import logs\nexcept ImportError:\n    get = lambda: 7", ["main.py"]),
    ],
)
def test_each_way_to_import_is_followed(tmp_path, monkeypatch, code, files):
    here = tmp_path / ("a.b" if files[0].startswith("a.b") else "")
    inner = {"main/__init__.py": "", "main/inner.py": HELP} if "inner" in code else {}
    write(here, {"main.py": f"{code}\ndef value():\n    return get()\n", "helpers.py": HELP, "logs/1.txt": ""} | inner)
    write(tmp_path, {"up.py": HELP, "p/__init__.py": "__all__ = ['s']", "p/s.py": HELP, "p/q/r.py": HELP})
    plugin, warned = bound(tmp_path, f"{here}/main.py:value")
    sys.modules.pop("r", None)
    stored = [Path(plugin.code.folder(plugin.path), name).relative_to(tmp_path) for name in plugin.code.files]
    assert ([each.as_posix() for each in stored], warned) == (files, "")
    # As on a worker, which has neither the files nor the loaded modules.
    shutil.rmtree(tmp_path)
    for name in [name for name in sys.modules if name.startswith("risksweep_plugin_")]:
        monkeypatch.delitem(sys.modules, name)
    assert plugins.load(plugin)() == 7
    assert not {"helpers", "up", "p", "r", "main"} & sys.modules.keys()


def test_equally_named_helpers_do_not_mix(tmp_path):
    main = "def value():\n    import helpers\n    return helpers.get()\n"
    folders = [write(tmp_path / n, {"main.py": main, "helpers.py": HELP.replace("7", n)}) for n in "12"]
    sys.path.insert(0, str(folders[0]))
    first, second = (bound(folder)[0] for folder in folders)
    assert [plugins.load(each)() for each in (first, second, first)] == [1, 2, 1] and first.revision != second.revision


@pytest.mark.parametrize("change", ["append(", "insert(0, ", "insert(1, "])
@pytest.mark.parametrize("second_name", ["get", "other"])
def test_one_studys_addition_to_the_path_does_not_decide_anothers_helper(tmp_path, change, second_name):
    main = f"import sys\nsys.path.{change}__file__[:-7] + 'lib')\nfrom far_helpers import NAME as value\n"
    folders = [
        write(tmp_path / n, {"main.py": main.replace("NAME", name), "lib/far_helpers.py": f"{name} = lambda: {n}"})
        for n, name in (("1", "get"), ("2", second_name))
    ]
    assert [plugins.load(bound(folder)[0])() for folder in folders * 2] == [1, 2, 1, 2]
    write(folders[1], {"lib/far_helpers.py": f"{second_name} = lambda: 3"})
    assert plugins.load(bound(folders[1])[0])() == 3
    sys.modules.pop("far_helpers", None)


@pytest.mark.parametrize(("change", "expected"), [("append(", 7), ("insert(0, ", 8)])
def test_a_folder_that_is_put_first_in_the_path_comes_before_a_neighbour(tmp_path, change, expected):
    main = f"import sys\nsys.path.{change}__file__[:-7] + 'lib')\nfrom helpers import get as value\n"
    write(tmp_path, {"main.py": main, "helpers.py": HELP, "lib/helpers.py": HELP.replace("7", "8")})
    assert [plugins.load(bound(tmp_path)[0])() for _ in range(2)] == [expected, expected]


@pytest.mark.parametrize(
    ("place", "origin", "is_own"),
    [("src", None, True), ("site-packages", "src", True), ("site-packages", None, False), ("target", None, False)],
)
def test_a_users_installed_package_is_stored_and_a_library_is_recorded(tmp_path, place, origin, is_own):
    name = f"kit_{is_own}_{place[:3]}".lower()
    site = write(tmp_path / place, {f"{name}/__init__.py": "from .core import get", f"{name}/core.py": HELP})
    if place != "src":
        about = {"METADATA": f"Name: {name}\nVersion: 1.5\n", "RECORD": f"{name}/core.py,,\n"}
        about |= {"direct_url.json": json.dumps({"url": tmp_path.as_uri(), "dir_info": {}})} if origin else {}
        write(site / f"{name}-1.5.dist-info", about)
    sys.path.append(str(site))
    folder = write(tmp_path / "study", {"main.py": f"from {name} import get as value"})
    before = [bound(folder, reference)[0] for reference in ("./main.py:value", f"{name}:get")]
    assert [plugins.load(plugin)() for plugin in before] == [7, 7]
    assert (before[0].code.libraries, before[1].module) == (({}, None) if is_own else ({name: "1.5"}, name))
    write(site, {f"{name}/core.py": HELP.replace("7", "8")})
    assert (bound(folder)[0].revision != before[0].revision) == is_own


@pytest.mark.parametrize(("module", "warning"), [("json", "gives the installed module, and not"), ("criteria", "")])
def test_a_library_comes_before_a_file_of_its_name(tmp_path, module, warning):
    plugin, warned = bound(write(tmp_path, {"main.py": f"import {module}", "json.py": "1 / 0", "criteria.py": "1 / 0"}))
    assert warning in warned and bool(warned) == bool(warning) and list(plugin.code.files) == ["main.py"]


READER = """import json, pathlib, criteria
def scale():
    return json.loads(pathlib.Path(__file__).with_name("k.json").read_text())
AT_IMPORT = {}
class Scaled(criteria.Criterion):
    def forward(self, losses):
        return (AT_IMPORT or scale()) * losses.mean(-1)
"""


@pytest.mark.parametrize("at_import", ["scale()", "None"])
def test_a_file_that_a_plugin_lists_counts(tmp_path, at_import):
    files = {"m.py": READER.format(at_import) + "__files__ = ['*.json']", "k.json": "1"}
    file, out = study_in(write(tmp_path, files), {"m": {"criterion": "./m.py:Scaled"}})
    [trial] = in_process.train(file, out).plan().trials
    before = study.load(out).trials()["test_loss"][0]
    assert why(file, out) == [""]
    space = search_spaces.load(file)
    submitted.write(space.document, sent := tmp_path / "job" / bundle(space, tmp_path / "job"))
    assert why(sent, out) == [""]

    write(tmp_path, {"k.json": "2"})
    assert why(file, out) == ["./k.json was edited (1)"]
    in_process.train(file, out)
    assert study.load(out).trials()["test_loss"][0] != before
    with pytest.raises(study.InputError, match="is not what the study was planned with"):
        study.load(out).rerun(trial.id, trust_code=True)
    write(tmp_path, {"k.json": "1"})
    assert study.load(out).rerun(trial.id, trust_code=True).identical


def test_a_data_function_may_read_files_and_sees_an_edit_in_the_same_process(tmp_path):
    data = "from sklearn import datasets\ndef data():\n    x, y = datasets.load_iris(return_X_y=True)\n"
    source = READER.format("scale()") + data + "    return x * AT_IMPORT + abs(scale()), y"
    file, out = study_in(write(tmp_path, {"m.py": source, "k.json": "1"}), {"mean": {}})
    file.write_text(file.read_text().replace("digits", "./m.py:data"))
    in_process.train(file, out)
    write(tmp_path, {"k.json": "-1"})
    assert why(file, out) == ["the data changed (1)"]


def test_an_edit_to_a_metrics_helper_is_measured_again(tmp_path):
    metric = {"name": "seven", "function": "./m.py:seven", "better": "higher"}
    files = {"m.py": "import helpers\ndef seven(losses):\n    return helpers.get()", "helpers.py": HELP}
    file, out = study_in(write(tmp_path, files), {"mean": {}})
    file.write_text(file.read_text() + yaml.safe_dump({"metrics": [metric]}))
    in_process.train(file, out)
    write(tmp_path, {"helpers.py": HELP.replace("7", "8")})
    assert (study.plan(file, out).to_measure, study.plan(file, out).missing) == (1, 0)


def test_helpers_that_are_chosen_by_name_are_told_apart_by_it(tmp_path):
    main = {"main.py": "__imports__ = ['heads.*']", "heads/b.py": HELP}
    before = bound(write(tmp_path, main | {"heads/a.py": ""}))[0]
    (tmp_path / "heads/b.py").rename(tmp_path / "heads/c.py")
    (tmp_path / "heads/a.py").rename(tmp_path / "heads/b.py")
    assert bound(tmp_path)[0].revision != before.revision


def test_a_package_that_needs_its_own_name_still_loads_and_all_its_files_count(tmp_path):
    sys.path.append(str(write(tmp_path, {"vain/__init__.py": f"assert __name__ == 'vain'\n{HELP}", "vain/b.py": ""})))
    plugin, _ = bound(tmp_path, "vain:get")
    assert plugins.load(plugin)() == 7
    assert bound(write(tmp_path, {"vain/b.py": HELP}), "vain:get")[0].revision != plugin.revision


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"main.py": "import helpers", "helpers.py": "\nx = 1 / 0"}, "helpers.py, line 2: x = 1 / 0"),
        ({"main.py": "import helpers", "helpers.py": "def f(:"}, "helpers.py, line 1: def f(:"),
        ({"main.py": "from .gone import x"}, "have no 'gone'"),
        ({"main.py": "__imports__ = ['gone']"}, "lists gone in __imports__, and there is no such module"),
        ({"main.py": "__files__ = ['*.gone']"}, "lists *.gone in __files__, and there is no such file"),
        ({"main.py": "__imports__ = 'helpers'"}, "line 1: write __imports__ as a list"),
    ],
)
def test_a_fault_in_a_helper_is_refused_with_its_place(tmp_path, files, message):
    with pytest.raises(study.InputError) as refused:
        bound(write(tmp_path, files))
    assert message in str(refused.value)


SAMPLE = """
import a.b as c
from . import d
@c.e
class F(d.G, metaclass=H):
    x: int = 0x10
    async def f(self, /, a=None, *b, c=..., d, **e) -> "F":
        with a as (b, c), d:
            match {**a, 1: [*b]}:
                case {"k": None | False, **rest} if not rest:
                    del a[1:, ::2]
        try:
            yield f"é{a!r:>{b}}" "{}" f"{c:.2f}{d=}" f"", b"\\0", 1e400, 2j, lambda: [i async for i in a if i]
        except* E as error:
            raise F from None
"""


def test_the_hash_is_fixed():
    """Python 3.11 to 3.14 give this one, and stored studies are found by it."""
    assert syntax.meaning(SAMPLE) == "9f76c682b4db7cc0c60dccdb63f0a819"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("x = 'a' 'b'; y = (1_000)", 'x = "ab"\n\ny = 1000  # c', True),
        ("def f():\n  'old'\n  return 1", "def f():\n\treturn 1", True),
        ("'old'\nx = __doc__", "'new'\nx = __doc__", False),
        ("x = 1", "x = 1.0", False),
        ("x = 0", "x = False", False),
        ("x = 0", "x = None", False),
        ("x = 'a b'", "x = 'a  b'", False),
        ("x[1:]", "x[:1]", False),
        ("if a:\n  b\n  c", "if a:\n  b\nc", False),
        ("from . import a", "from .. import a", False),
        ("def f(*, a=1, b): 0", "def f(*, a, b=1): 0", False),
    ],
)
def test_only_what_code_says_is_hashed(one, other, is_same):
    assert (syntax.meaning(one) == syntax.meaning(other)) == is_same
