"""Code and data that exist only in the running interpreter."""

import importlib
import io
import linecache
import re
import runpy
import shutil
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import pyfunc
from sklearn.datasets import load_iris

import study
from search_spaces.bundle import bundle
from study import plugins
from study.planning.code import submitted
from study.planning.planner import prepare
from study.planning.study_file import open_study, with_its_data
from study.plugins import capture, patches, references
from study.store.store import Store
from tests import in_process
from tests.export.answers import losses

IMPORTS = "import functools, dataclasses, enum, math, numpy as np, torch, criteria\nfrom torch import nn"
TAIL = """
POWER = 2
def bent(x):
    return (1 + x) ** POWER

class Tail(criteria.Criterion):
    def __init__(self, scale: float = 1.0):
        super().__init__()
        self.scale = scale

    def forward(self, losses):
        return self.scale * bent(losses).mean(-1)
"""
PARTS = """
def network(input_shape, num_classes, width=4):
    return nn.Sequential(nn.Linear(input_shape[0], width), nn.Tanh(), nn.Linear(width, num_classes))

def top2(outputs, labels):
    return (outputs.topk(2).indices == labels[:, None]).any(1).float().mean()
"""
STUDY = """
import study
from sklearn.datasets import load_iris
iris = load_iris(as_frame=True).frame
file = {
    "dataset": {"path": iris, "label": "target"}, "model": {"name": network, "width": 5}, "seeds": 1, "epochs": 2,
    "methods": {"mean": {}, "tail": {"criterion": Tail, "scale": 0.5}},
    "metrics": [{"name": "top2", "function": top2, "better": "higher"}],
}
"""
SMALL = {"model": "linear", "seeds": 1, "epochs": 1, "methods": {"mean": {}}}


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """Runs cells as IPython does, which keeps each one's source under a made-up file name."""
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "__main__", "_ih": []}
    monkeypatch.setattr(sys.modules["__main__"], "_ih", scope["_ih"], raising=False)

    def run(*sources):
        for source in sources:
            name = f"<cell-{uuid.uuid4()}>"
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
            scope["_ih"].append(source)
            exec(compile(source, name, "exec"), scope)
            vars(sys.modules["__main__"]).update({k: v for k, v in scope.items() if k[0] != "_" and k not in before})
        return scope

    before = dict(vars(sys.modules["__main__"]))
    run(IMPORTS)
    yield run
    for name in vars(sys.modules["__main__"]).keys() - before.keys():
        delattr(sys.modules["__main__"], name)


def train(file, folder):
    space, store = open_study(file, folder, ())
    with with_its_data(space, store):
        prepared = prepare(space, store)
        store.create()
        store.save_plan(prepared.plan)
    in_process.run_worker(prepared, store, token=uuid.uuid4().hex)
    return study.load(folder)


def test_objects_train_as_their_files_do_and_an_edited_cell_retrains_its_trials(cells, tmp_path):
    file = cells(TAIL, PARTS, STUDY)["file"]
    first = train(file, "out").trials()
    (tmp_path / "mine.py").write_text(IMPORTS + TAIL + PARTS)
    file["dataset"]["path"].to_csv("iris.csv", index=False)
    written = file | {
        "dataset": {"path": "iris.csv", "label": "target"},
        "model": {"name": "./mine.py:network", "width": 5},
        "methods": {"mean": {}, "tail": {"criterion": "./mine.py:Tail", "scale": 0.5}},
        "metrics": [{"name": "top2", "function": "./mine.py:top2", "better": "higher"}],
    }
    numbers = ["train_loss", "test_loss", "test_top2", "norm"]
    assert first[numbers].equals(train(written, "files").trials()[numbers])

    def why():
        return study.plan(cells(STUDY)["file"], "out").methods["why"].tolist()

    cells("# A comment\n" + TAIL.replace("(1 + x)", "(1+x)"), "unrelated = 3")
    assert why() == ["", ""]
    cells("POWER = 3")
    assert why() == ["", "Tail was edited (1)"]
    second = train(cells(STUDY)["file"], "out").trials()
    assert (second["test_loss"] == first["test_loss"]).tolist() == [True, False]

    moved = shutil.move("out", "moved")
    assert [path.name for path in (tmp_path / moved).glob("inputs/*/*")] == ["data.parquet"]
    with pytest.raises(study.InputError, match="trust_code"):
        study.load(moved).rerun(first["trial_id"][1])
    assert study.load(moved).rerun(first["trial_id"][1], trust_code=True).identical


@pytest.mark.parametrize(
    "sources",
    [
        ["W = torch.tensor([0.1, 1 / 3]); D = torch.float64\ndef f(): return W.to(D).tolist()"],
        ["A = np.float32([[0.1], [np.inf]]); S = np.int8(3)\ndef f(): return A.tolist(), A.dtype, S, type(S)"],
        ["K = {'a': (1,), 2: [None, -math.inf, {3}, range(2), b'x']}\ndef f(): return K"],
        ["from torch.nn.functional import softplus as s", "T = {'a': nn.ReLU, 'b': lambda x: s(x)}",
         "def f(): return T['b'](T['a']()(torch.ones(1))).item()"],
        ["import scipy.special\ndef f(): return scipy.special.erf(1)"],
        ["def make(k):\n    def g(): return '''\n      x''' * k\n    return g", "f = make(2)"],
        ["def g(): return 1", "h = g\ndef f(): return h() + g()"],
        ["@functools.cache\ndef g(n): return n and n + g(n - 1)", "@torch.no_grad()\ndef f(): return g(3)"],
        ["class A:\n    def b(self): return B().k", "K = 4\nclass B(A):\n    k = K", "def f(): return B().b()"],
        ["@dataclasses.dataclass\nclass C:\n    k: int = 3", "class E(enum.Enum):\n    a = 5",
         "e = E.a\ndef f(): return C().k + e.value"],
        ["from __future__ import annotations\ndef f(x: Later = 1): return x"],
        ["def g(): return 1", "def f(): return g()", "def g(): return 2"],
        ["class C:\n    @property\n    def p(self): return self.s()\n    @staticmethod\n    def s(): return 2",
         "def f(): return C().p"],
    ],
)  # fmt: skip
def test_captured_code_gives_what_the_live_code_gives(cells, tmp_path, sources):
    live = cells(*sources)["f"]
    assert plugins.load(capture.plugin(live, "f", tmp_path, pytest.fail))() == live()


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["net = nn.Linear(2, 2)\ndef g(): return net\ndef f(): g()"], "f uses g, which uses net, which cannot be"),
        (
            ["big = np.zeros(20000)\ndef f(): big"],
            "uses big, which cannot be stored as source: it is an array of 20,000",
        ),
        (["def make(log):\n    def g(): log\n    return g\nf = make(object())"], "uses log, which cannot"),
        (["exec('def g(): 1')\ndef f(): g()"], "uses g, which cannot be stored as source: it is code whose source"),
        (["g, h = lambda: 1, lambda: 2\ndef f(): h()"], "one of several lambdas"),
        (["K = 1\ndef f(k=K): return k", "K = 2"], "f is not what its source gives now: its defaults"),
        (["class A:\n    k = 1", "class f(A): pass", "class A:\n    k = 2"], "its base classes would differ"),
        (["class f:\n    k = 1", "f.k = 2"], "its attribute k would differ"),
        (["class f:\n    def m(s): 1\n    def n(s): 1", "def n(s): 2\nf.n = n"], "its method n would differ"),
        (["def g(): 1", "g = torch.no_grad()(g)\ndef f(): g()"], "g is not what its source gives now"),
        (["def g(): 1\nold = g", "def g(): 2\ndef f(): g(), old()"], "g, which has another value elsewhere"),
        (["def by(k):\n    return lambda g: functools.wraps(g)(lambda: k * g())", "K = 2\n@by(K)\ndef f(): 1", "K = 3"],
         "its decorators would differ"),
        (["L = []; L.append(L)\ndef f(): L"], "holds itself"),
    ],
)  # fmt: skip
def test_what_cannot_be_captured_is_refused_by_name(cells, tmp_path, sources, message):
    with pytest.raises(study.InputError, match=re.escape(message)):
        capture.plugin(cells(*sources)["f"], "f", tmp_path, pytest.fail)


def test_a_cell_may_use_the_users_files_and_functions_may_be_arguments(cells, tmp_path, monkeypatch):
    (tmp_path / "beside.py").write_text("K = 2\ndef root(share):\n    return share ** (1 / K)\n")
    monkeypatch.syspath_prepend(tmp_path)
    scope = cells("import beside\ndef own(share): return beside.root(share)", "beside.K = 3")
    del sys.modules["beside"]
    monkeypatch.setitem(sys.modules, "beside", scope["beside"])
    cells(TAIL.replace("scale: float = 1.0", "scale").replace("self.scale * bent", "self.scale"))
    methods = {"uses": {"criterion": scope["Tail"], "scale": [scope["own"], scope["beside"].root, torch.sqrt]}}
    with pytest.raises(study.InputError, match=r"beside\.K has another value .* importlib\.reload\(beside\)"):
        study.plan(SMALL | {"dataset": "digits", "methods": methods}, "out")
    importlib.reload(scope["beside"])
    methods["uses"]["scale"][1] = scope["beside"].root
    trials = train(SMALL | {"dataset": "digits", "methods": methods}, "out").trials()
    assert trials["scale"].tolist() == ["__main__:own", "beside:root", "torch:sqrt"]
    assert trials["test_loss"].tolist() == pytest.approx([trials["test_loss"][2]] * 3, rel=1e-5)


def test_a_class_that_was_defined_again_is_not_missed(cells):
    held = cells(TAIL, PARTS, STUDY)["file"]
    by_name = held | {"methods": {"mean": {}, "tail": {"criterion": "__main__:Tail", "scale": 0.5}}}
    train(held, "out")
    cells("# A comment\n" + TAIL)
    assert not any(study.plan(held, "out").methods["why"]) and not any(study.plan(by_name, "out").methods["why"])
    new = cells(TAIL.replace("self.scale * ", "self.scale + "))["Tail"]
    assert study.plan(by_name, "out").methods["why"].tolist() == ["", "Tail was edited (1)"]
    study.plan(held | {"methods": held["methods"] | {"new": new}}, "out")
    with pytest.raises(study.InputError, match=r"Tail was defined again, and the study still holds .* del Tail"):
        study.plan(held, "out")
    del sys.modules["__main__"].Tail
    assert study.plan(held, "out").missing == 0
    with pytest.raises(study.InputError, match="Gone is not defined in this interpreter"):
        study.plan(by_name, "out", set={"methods.tail.criterion": "__main__:Gone"})


def test_a_script_gives_the_code_that_was_run_whatever_its_file_says_now(tmp_path):
    def ran(number):
        script.write_text(f"import math\ndef f():\n    return math.floor({number})\n")
        return runpy.run_path(str(script), run_name="__main__")["f"]

    def captured(function):
        return plugins.load(capture.plugin(function, "f", tmp_path, pytest.fail))()

    script = tmp_path / "script.py"
    first = ran(1)
    assert captured(first) == 1
    second = ran(2)
    assert (captured(first), captured(second)) == (1, 2)
    ran(3)
    with pytest.raises(study.InputError, match="was edited after it was run"):
        captured(second)


@pytest.mark.parametrize("change", ["", "K['k'] = [2]", "C.k = 2", "f = lambda: 2", "C.m = lambda s: 2", "S.k = 2"])
def test_a_change_to_an_imported_module_is_found(tmp_path, monkeypatch, change):
    source = """import dataclasses, functools, time, torch
K, W, _seen, NOW = {'k': [1]}, torch.rand(2), {}, time.time_ns()
S = dataclasses.make_dataclass('S', ['k'])(1)
def f(): _seen[1] = 1
class C:
    k = 1
    def m(self): pass
"""
    (tmp_path / "changed.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "changed", raising=False)
    exec(f"f(); {change}", vars(importlib.import_module("changed")))
    assert list(patches.changed(references.bind("changed:f", tmp_path))) == [f"changed.{name}" for name in change[:1]]


def test_a_model_from_a_cell_is_exported(cells, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    scope = cells(TAIL, PARTS, STUDY)
    rows = scope["iris"]
    done = train(scope["file"] | {"dataset": {"path": rows[::2], "test": rows[1::2], "label": "target"}}, "out")
    row = done.trials().iloc[1]
    cells("network = None")
    answer = pyfunc.load_model(
        done.export(row["trial_id"], "model", trust_code=True, epoch=int(row["epoch"])).uri
    ).predict(rows[1::2])
    assert losses(answer, rows["target"][1::2]).mean() == pytest.approx(row["test_loss"], rel=1e-5)


X, Y = load_iris(return_X_y=True)
FRAME = pd.DataFrame(X).add_prefix("x").assign(label=Y)


@pytest.mark.parametrize(
    "dataset",
    [
        ((X[::2], Y[::2].tolist()), (torch.tensor(X[1::2]), pd.Series(Y[1::2]))),
        {"x_train": FRAME.iloc[::2, :4], "y_train": Y[::2], "x_test": X[1::2], "y_test": Y[1::2], "subset": 1},
        {"path": (X[::2], Y[::2]), "test": (X[1::2], Y[1::2])},
        {"path": FRAME[::2], "test": FRAME[1::2]},
    ],
)
def test_each_form_of_data_arrives_whole(dataset, tmp_path):
    [examples] = prepare(open_study(SMALL, tmp_path, {"dataset": dataset})[0]).examples.values()
    for split, rows in (("train", slice(0, None, 2)), ("test", slice(1, None, 2))):
        np.testing.assert_array_equal(examples.splits[split].x, X[rows].astype("float32"))
        np.testing.assert_array_equal(examples.splits[split].y, Y[rows])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": torch.nn.Linear(4, 3)}, "model: this Linear cannot be a value in a study: give its class"),
        ({"dataset": [X, X, Y, Y]}, "dataset: it is not clear which are the inputs"),
        ({"dataset": FRAME.assign(note=[1, "a", 2.0] * 50)}, "column note"),
        ({"dataset": (FRAME.assign(note="a"), Y)}, "Or give one DataFrame"),
        ({"dataset": FRAME, "methods": {"cvar": {"beta": 2}}}, "beta must be in"),
    ],
)
def test_a_refused_study_leaves_nothing(keys, message, tmp_path):
    with pytest.raises(study.InputError, match=re.escape(message)):
        study.run(SMALL | {"dataset": FRAME} | keys, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_job_gets_the_code_and_the_data(cells, tmp_path):
    space, _ = open_study(cells(TAIL, PARTS, STUDY)["file"], None, ())
    sent = tmp_path / "job" / bundle(space, tmp_path / "job")
    submitted.write(space.document, sent)
    here, there = (prepare(each).plan for each in (space, open_study(sent, None, ())[0]))
    assert [trial.id for trial in there.trials] == [trial.id for trial in here.trials]


@pytest.mark.slow
@pytest.mark.services
def test_in_a_jupyter_kernel(tmp_path, monkeypatch):
    from jupyter_client.manager import start_new_kernel

    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    manager, client = start_new_kernel(cwd=tmp_path)

    def cell(source):
        """The HTML that it showed, and what it printed."""
        outputs = []
        reply = client.execute_interactive(
            source, output_hook=lambda sent: outputs.append(sent["content"]), timeout=600
        )
        assert reply["content"]["status"] == "ok", reply["content"]["traceback"]
        assert not any("wait" in each for each in outputs), "the cell's output was cleared"
        shown = [each["data"]["text/html"] for each in outputs if "text/html" in each.get("data", {})]
        return shown, "".join(each.get("text", "") for each in outputs)

    def trials():
        return pd.read_csv(io.StringIO(cell("print(done.trials().to_csv())")[1]))

    try:
        for source in (IMPORTS, "%time x = 1\n" + TAIL, PARTS, STUDY):
            cell(source)
        shown, printed = cell("done = study.run(file, 'out')\ndone")
        assert "starting Ray" in shown[0] and "<progress" in shown[-2] and "100%  2 complete" in shown[-2]
        assert "<td>tail</td>" in shown[-1] and "test_acc_mean" in shown[-1] and "complete" not in printed
        first = trials()

        cell(TAIL.replace("(1 + x)", "(2 + x)"))
        cell(STUDY)
        assert "Tail was edited (1)" in cell("study.plan(file, 'out')")[0][0]
        cell("done = study.run(file, 'out')")
        second = trials()
        assert (second["test_loss"] == first["test_loss"]).tolist() == [True, False]
        [page], _ = cell("done.report()")
        assert page.startswith("<iframe") and "data:image/png" in page and "about:srcdoc" in page
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    assert len(Store(tmp_path / "out").trainings()) == 3
    for each in (first, second):
        assert study.load(tmp_path / "out").rerun(each["trial_id"][1], trust_code=True).identical
    kinds = {path.suffix for path in (tmp_path / "out").glob("[ipt]*/**/*.*")}
    assert kinds == {".json", ".parquet", ".safetensors"}
