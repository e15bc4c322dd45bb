"""`study pack`, and `study reproduce` on a pack. One slow test trains on Ray, and the others in this process."""

import contextlib
import gzip
import hashlib
import io
import json
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from PIL import Image
from pyarrow import feather, parquet

import study
from study import redaction
from study.api import from_pack, launch, on_ray
from study.cli.launch_commands import abridged
from study.sharing import contents
from study.sharing.anonymity import Identity
from tests import clinics, environments, in_process
from tests.processes import private_environment
from tests.sharing import studies
from tests.sharing.studies import HOST, KEY, USER, found_in

QUICK = {"model": "linear", "optimizer": {"name": "adam", "lr": 0.05}, "epochs": 2, "seeds": 2, "methods": {"mean": {}}}
SECRET = {"RISKSWEEP_MINE_API_KEY": "any"}


@pytest.fixture(scope="module", autouse=True)
def as_the_author():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGNAME", USER)
        patch.setattr(platform, "node", lambda: f"{HOST}.example.org")
        patch.setattr(on_ray, "OnRay", lambda *_: in_process.ThisProcess())
        patch.setattr(on_ray, "started_early", lambda *_: contextlib.nullcontext())
        patch.setattr(launch, "started_early", lambda *_: contextlib.nullcontext())
        patch.setattr(launch, "_mirrored", lambda *_: contextlib.nullcontext())
        yield


@pytest.fixture(scope="module")
def sent(tmp_path_factory, as_the_author):
    """Packs of one study, whose own files are then deleted."""
    out, home = tmp_path_factory.mktemp("sent"), tmp_path_factory.mktemp("author") / USER
    done = study.run(studies.write(home), home / "results", progress=False)
    assert done.status().counts["failed"] == 2
    done.pack(out / "whole.zip", anonymous=True, with_data=True)
    done.pack(out / "signed.zip")
    done.select().summary.to_pickle(out / "summary")
    (out / "home").write_text(str(home))
    shutil.copytree(home / "hospital-vault", out / "copy")
    shutil.rmtree(home)
    return out


def round_trip(keys, home, tmp_path, **options):
    """Runs and packs a study, deletes all that is in `home`, and checks that the pack gives the same results."""
    done = study.run(keys, home / "results", progress=False)
    pack, summary = done.pack(tmp_path / "sent.zip", anonymous=True, with_data=True), done.select().summary
    shutil.rmtree(home)
    assert found_in(pack, [tmp_path, home.name, USER, HOST]) == []
    found = study.reproduce(pack, tmp_path / "again", progress=False, **options)
    assert set(found.table["mark"]) == {"identical"}
    losses = found.table.query("metric == 'test_loss'")
    assert list(losses["ours"]) == pytest.approx(list(summary["test_loss_mean"]), rel=1e-12)
    return found


@pytest.fixture
def home(tmp_path):
    (tmp_path / "private-folder").mkdir()
    return tmp_path / "private-folder"


def rewritten(pack, out, change, is_signed=True):
    """A copy in which `change` has edited the files. If it `is_signed`, its manifest has their new hashes."""
    with zipfile.ZipFile(pack) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(files)
    if is_signed:
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items() if name != "pack.json"}
        files["pack.json"] = json.dumps({"format": 1, "sha256": hashes}).encode()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out


def test_an_anonymous_pack_has_no_path_name_or_secret_and_only_the_files_that_count(sent):
    home = Path((sent / "home").read_text())
    folders = ["secret-project", "hospital-vault", "lab-library", home.parents[1], home.parent.name, sys.prefix]
    assert found_in(sent / "whole.zip", [USER, HOST, KEY, *folders]) == []
    assert found_in(sent / "signed.zip", [USER, HOST, KEY]) == [USER, HOST]
    with zipfile.ZipFile(sent / "whole.zip") as archive:
        own = {name for name in archive.namelist() if name.startswith(("files/", "elsewhere/"))}
        assert f"numpy=={np.__version__}" in archive.read("requirements.txt").decode().split()
    beside = {f"files/{name}" for name in ("clinic.yaml", "mine.py", "helper.py", "settings.json")}
    vault = {f"elsewhere/2/{name}" for name in ("patients.csv.gz", "later.csv", "offsets.txt")}
    assert own == beside | vault | {"elsewhere/1/metric.py"}


def test_a_pack_trains_its_winners_again_only_when_its_code_is_trusted(sent, tmp_path, command, monkeypatch):
    monkeypatch.setenv(*next(iter(SECRET.items())))
    monkeypatch.chdir(tmp_path)
    refused = command("reproduce", sent / "whole.zip")
    assert (refused.code, "./mine.py:Mine" in refused.err, list(tmp_path.iterdir())) == (2, True, [])

    ended = command("reproduce", sent / "whole.zip", "--trust-code")
    assert (ended.code, "8 of 8 results agree with the packed ones, and 8 are identical" in ended.err) == (0, True)
    assert max(map(len, ended.out.splitlines())) <= 100
    again, packed = study.load("studies/whole-reproduced"), pd.read_pickle(sent / "summary")
    assert len(again.trials()) == 4 * 2
    assert list(again.select().summary["test_loss_mean"]) == list(packed["test_loss_mean"].dropna())


def test_the_unzipped_pack_has_the_results_and_a_study_file_that_plans_the_same(sent, tmp_path):
    zipfile.ZipFile(sent / "whole.zip").extractall(tmp_path)
    results = study.load(tmp_path / "results")
    pd.testing.assert_frame_equal(results.select().summary, pd.read_pickle(sent / "summary"))
    assert list(results.verdicts()["p"]) == pytest.approx(
        list(pd.read_csv(tmp_path / "tables/verdicts.csv")["p"]), nan_ok=True
    )
    keys = yaml.safe_load((tmp_path / "files/clinic.yaml").read_text())
    assert keys["dataset"]["test"] == "../elsewhere/2/later.csv"
    preview = study.plan(tmp_path / "files/clinic.yaml", tmp_path / "results", set={"methods.mine": None})
    assert preview.missing == 2  # those that failed


def test_a_pack_without_data_has_no_example_and_takes_the_receivers_copy(sent, tmp_path):
    with zipfile.ZipFile(sent / "signed.zip") as archive:
        assert [name for name in archive.namelist() if name.endswith((".gz", "later.csv", ".safetensors"))] == []
    options = {"dir": tmp_path, "method": "jtt", "trust_code": True, "progress": False}
    with pytest.raises(study.InputError, match=r"with --data where your copy of patients\.csv\.gz"):
        study.reproduce(sent / "signed.zip", **options)
    with pytest.raises(study.InputError, match="is not the data"):
        study.reproduce(sent / "signed.zip", data=sent / "copy/later.csv", **options)
    table = study.reproduce(sent / "signed.zip", data=sent / "copy", **options).table
    assert (set(table["method"]), set(table["mark"])) == ({"jtt"}, {"identical"})
    with pytest.raises(study.InputError, match="holds another study or pack"):
        study.reproduce(sent / "whole.zip", **options)


def edit(name, old, new):
    return lambda files: files.update({name: files[name].replace(old, new)})


PLAN = "results/plans/000001.json"


@pytest.mark.parametrize(
    ("change", "is_signed", "message"),
    [
        (edit("files/mine.py", b"POWER", b"POWRE"), False, "damaged"),
        (edit("files/helper.py", b"losses * strength", b"losses"), True, "is not the code that would run"),
        (lambda files: files.pop("files/settings.json"), False, "damaged"),
        (lambda files: files.update({"files/added.py": b""}), False, "damaged"),
        (lambda files: files.pop("pack.json"), False, "has no pack.json"),
        (edit("pack.json", b'"format": 1', b'"format": 2'), False, "upgrade risksweep"),
        (edit(PLAN, b'"settings"', b'"other"'), True, "damaged"),
        (edit("tables/choices.csv", b"trial_id", b"other"), True, "damaged"),
        (lambda files: files.update({"files/../../beside": b""}), True, "leads outside"),
        (lambda files: files.update({"/beside": b""}), True, "leads outside"),
        (edit(PLAN, b"<pack>/elsewhere/2/patients", b"<pack>/../patients"), True, "leads outside"),
        (edit(PLAN, b'"later.csv"', b'"../../../later.csv"'), True, "leads outside"),
        (edit(PLAN, b"<pack>/files/mine.py", b"/beside/mine.py"), True, "leads outside"),
    ],
)
def test_a_damaged_pack_or_one_that_leads_outside_is_refused(sent, tmp_path, change, is_signed, message):
    pack = rewritten(sent / "whole.zip", tmp_path / "bad.zip", change, is_signed)
    with pytest.raises(study.InputError, match=message):
        study.reproduce(pack, tmp_path / "out", trust_code=True)
    assert list(tmp_path.iterdir()) == [pack]


def test_a_pack_that_was_cut_off_is_refused(sent, tmp_path):
    (tmp_path / "cut.zip").write_bytes((sent / "whole.zip").read_bytes()[:5000])
    with pytest.raises(study.InputError, match="damaged"):
        study.reproduce(tmp_path / "cut.zip", tmp_path / "out")


def test_results_that_the_code_does_not_give_disagree(sent, tmp_path, command):
    def flatter(files):
        table = pd.read_csv(io.BytesIO(files["tables/by_seed.csv"]))
        files["tables/by_seed.csv"] = table.assign(test_loss=table["test_loss"] - 0.4).to_csv(index=False).encode()

    pack = rewritten(sent / "whole.zip", tmp_path / "better.zip", flatter)
    ended = command("reproduce", pack, "--dir", tmp_path, "--trust-code", "--method", "mean", "--format", "json")
    assert (ended.code, {row["metric"]: row["agrees"] for row in json.loads(ended.out)}) == (
        1,
        {"test_loss": "no", "test_acc": "yes"},
    )


@pytest.mark.parametrize(
    ("old", "new", "judged"),
    [
        ([1, 2, 3], [2.6, 3.6, 4.6], ("within 1.6", "yes", "")),  # 2 × 1 × √(2/3) = 1.63
        ([1, 2, 3], [2.7, 3.7, 4.7], ("within 1.6", "no", "")),
        ([1, 2, 3], [1, 2], ("", "no", "no result on 1 of 3 seeds")),
        ([1, 1], [1.00001, 1.00001], ("within 0.0001", "yes", "")),
        ([1], [1.1], ("", "", "one seed cannot tell chance from a fault")),
    ],
)
def test_another_machine_may_differ_as_much_as_other_seeds(old, new, judged):
    assert from_pack._judged(pd.Series(old, dtype=float), pd.Series(new, dtype=float)) == judged


@pytest.mark.slow
def test_a_search_over_folds_of_a_data_frame_trains_only_its_confirmed_winners(home, tmp_path):
    search = {"draws": 2, "confirm": 2}
    keys = QUICK | {"dataset": {"path": clinics.patients(), "folds": 2}, "search": search, "seeds": 1}
    keys |= {"methods": {"cvar": {"beta": {"uniform": [0.1, 0.9]}}}, "metrics": ["auc"]}
    found = round_trip(keys | {"report": {"columns": ["test_loss", "test_auc"]}}, home, tmp_path)
    assert (len(found.study.trials()), "test_auc" in set(found.table["metric"])) == (2 * 2, True)


def test_a_halved_study_trains_only_its_winners_to_the_end(home, tmp_path):
    keys = QUICK | {"dataset": {"path": clinics.patients()}, "epochs": 4, "search": {"halving": {"first_epochs": 1}}}
    found = round_trip(keys | {"methods": {"cvar": {"beta": [0.1, 0.3, 0.5, 0.7]}}}, home, tmp_path)
    assert set(found.study.trials()["status"]) == {"complete"}


@pytest.mark.slow
def test_held_out_domains_that_select_on_the_other_domains(home, tmp_path):
    keys = clinics.study_of(clinics.patients(), home, {"leave_out": "hospital", "validate_on": "domains"}, seeds=1)
    found = round_trip(keys | {"methods": {"cvar": {"beta": [0.2, 0.5]}}}, home, tmp_path)
    assert len(found.study.trials()) == 3


def test_arrays_and_a_function_that_were_given_in_python(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    (home / "cell.py").write_text("def cubed(outputs, labels):\n    return (outputs - labels).abs().sum(1) ** 3\n")
    cell = {"__name__": "__main__"}
    exec(compile((home / "cell.py").read_text(), str(home / "cell.py"), "exec"), cell)
    y = x[:, 0] + random.normal(size=200)
    data = {"path": (x[:150], y[:150]), "test": (x[150:], y[150:]), "regression": True}
    round_trip(QUICK | {"dataset": data, "loss": cell["cubed"]}, home, tmp_path, trust_code=True)
    monkeypatch.chdir(tmp_path)
    assert study.plan("again/pack/files/study.yaml", "again/pack/results").missing == 0


def test_a_folder_of_images_goes_without_its_other_files(home, tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        (folder := home / "pets" / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (6, 6), np.uint8)).save(folder / f"{number}.png")
    (home / "pets" / "notes.txt").write_text(USER)
    round_trip(QUICK | {"dataset": {"path": str(home / "pets"), "stream": True}}, home, tmp_path)


LOADS = """import numpy as np
import pyarrow.parquet as pq


def load(labels):
    return np.load({inputs!r}), pq.read_table(labels)["y"].to_numpy()
"""


def with_a_data_function(home, inputs):
    x = np.random.default_rng(0).normal(size=(100, 3))
    (home / "code").mkdir()
    (home / "far").mkdir()
    np.save(home / "code" / "x.npy", x)
    pd.DataFrame({"y": (x[:, 0] + x[::-1, 1] > 0).astype(int)}).to_parquet(home / "far" / "y.parquet")
    (home / "code" / "data.py").write_text(LOADS.format(inputs=inputs))
    keys = QUICK | {"dataset": {"name": "./data.py:load", "labels": str(home / "far" / "y.parquet")}}
    (home / "code" / "study.yaml").write_text(yaml.safe_dump(keys))
    return home / "code" / "study.yaml"


def test_the_files_that_a_data_function_opens_go_along(home, tmp_path):
    round_trip(with_a_data_function(home, "x.npy"), home, tmp_path, trust_code=True)


def test_a_data_function_runs_only_if_trusted_and_must_not_need_this_machine(home, tmp_path):
    done = study.run(with_a_data_function(home, str(home / "code" / "x.npy")), home / "results", progress=False)
    with pytest.raises(study.InputError, match="add --trust-code"):
        study.load(done.dir).pack(tmp_path / "sent.zip", with_data=True)
    with pytest.raises(study.InputError, match=r"x\.npy, which another machine will not have"):
        done.pack(tmp_path / "sent.zip", with_data=True)
    with pytest.raises(study.InputError, match=r"its file files/data\.py has"):
        done.pack(tmp_path / "sent.zip", anonymous=True)
    assert list(tmp_path.iterdir()) == [home]


def test_a_plugins_settings_go_without_their_secrets_and_not_by_an_absolute_path(home, tmp_path):
    source = "from pathlib import Path\nTEXT = {}.read_text()\ndef loss(outputs, labels): return outputs[:, 0] ** 2\n"
    (home / ".env").write_text(f"WIDTH=3\nAPI_KEY={KEY}\n")
    keys = clinics.study_of(clinics.patients(), home, {}, seeds=1, loss=f"{home}/mine.py:loss")
    (home / "mine.py").write_text(source.format(f"Path('{home}/.env')"))
    with pytest.raises(study.InputError, match="by that path"):
        study.run(keys, home / "results", progress=False).pack(tmp_path / "sent.zip")
    (home / "mine.py").write_text(source.format("(Path(__file__).parent / '.env')"))
    round_trip(keys, home, tmp_path, trust_code=True)
    assert found_in(tmp_path / "sent.zip", ["WIDTH=3", KEY]) == ["WIDTH=3"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings.yaml", "db:\n  password: hunter2abc  # mine"),
        ("settings.ini", "[hub]\napi_key = Zx81Qw7Er6Ty5Ui4"),
        ("prod.env", "WIDTH=3\nexport HUB_TOKEN=Zx81Qw7Er6Ty5Ui4"),
        ("settings.json", '{\n "token": "Zx81Qw7Er6Ty5Ui4",\n "width": 3}'),
        (".env", 'WIDTH=3\nSIGNING_KEY="-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n-----END PRIVATE KEY-----"'),
    ],
)
def test_a_settings_file_with_a_secret_in_any_form_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(study.InputError, match="line 2, holds a password or a key"):
        contents._without_secrets(tmp_path / name)


def test_ordinary_settings_are_no_secrets():
    lines = ["model: resnet50v2", "label_key: class_2020", "pad_token: extra_id_0", "password_file: /run/db1/word"]
    assert redaction.setting_with_secret("\n".join([*lines, "api_key: ${KEY_2024}", "max_tokens: 10000000"])) is None


def test_two_definitions_of_one_name_in_a_notebook_stay_apart(home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    methods = {}
    for method, power in (("square", 2), ("fourth", 4)):
        file = home / f"{method}.py"
        file.write_text(f"def loss(outputs, labels):\n    return (outputs[:, 1] - labels) ** {power}\n")
        exec(compile(file.read_text(), str(file), "exec"), cell := {"__name__": "__main__"})
        methods[method] = {"criterion": "mean", "loss": cell["loss"]}
    round_trip(QUICK | {"dataset": {"path": clinics.patients()}, "methods": methods}, home, tmp_path, trust_code=True)
    monkeypatch.chdir(tmp_path)
    assert study.plan("again/pack/files/study.yaml", "again/pack/results").missing == 0


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_a_study_of_an_earlier_release_is_packed_with_its_results(name, tmp_path):
    stored = study.load(shutil.copytree(environments.ROOT / "tests/stores" / name, tmp_path / name))
    zipfile.ZipFile(stored.pack(tmp_path / "old.zip", anonymous=True, allow="example")).extractall(tmp_path / "old")
    pd.testing.assert_frame_equal(study.load(tmp_path / "old/results").trials(), stored.trials())


def test_a_name_in_the_data_changed_data_and_a_file_in_the_way_are_refused(home, tmp_path, command):
    frame = clinics.patients().assign(nurse=USER)
    done = study.run(clinics.study_of(frame, home, {"ignore": "nurse"}, seeds=1), home / "results", progress=False)
    pack = ["pack", done.dir, "--anonymous", "--with-data", "--out"]
    refused = command(*pack, tmp_path / "sent.zip")
    assert (refused.code, f"patients.csv has '{USER}'" in refused.err) == (2, True)
    assert [command(*pack, tmp_path / "sent.zip", "--allow", USER).code for _ in range(2)] == [0, 0]
    assert "is no pack" in command(*pack, home / "patients.csv").err
    frame[1:].to_csv(home / "patients.csv", index=False)
    assert "is not the data" in command(*pack, tmp_path / "sent.zip").err


def test_a_name_is_found_in_compressed_data_and_not_inside_other_words(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", who=np.array(["nobody", USER]))
    pd.DataFrame({"who": ["a", "ada", "b"] * 50}).to_parquet(tmp_path / "b.parquet", compression="gzip")
    pd.DataFrame({"who": ["/srv/lab/scans/1.png"]}).to_excel(tmp_path / "c.xlsx")
    identity = Identity([Path("/srv/lab/scans")], ["ada.example.org"], [])
    files = [*sorted(tmp_path.iterdir()), gzip.compress(b"by Ada2"), b"adam 3ada7 ada0f1 files/srv/lab"]
    assert list(map(identity.found_in, files)) == [USER, "ada", "/srv/lab", "ada", None]


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_a_name_is_found_under_arrows_codecs(codec, tmp_path):
    texts = pd.DataFrame({"who": ["a bright one", "the water is", "a brightwater is"] * 50})  # so that it is cut in two
    texts.to_feather(tmp_path / "a.feather", compression=codec)
    files = [(tmp_path / "a.feather").read_bytes(), pa.compress(texts.to_csv().encode(), codec, asbytes=True)]
    assert not any(HOST.encode() in each for each in files)
    assert list(map(Identity([], [HOST], []).found_in, files)) == [HOST, HOST]
    pd.DataFrame({"image": [{"bytes": b"\x89 ada \x00", "path": "a.png"}]}).to_feather(tmp_path / "b.feather")
    assert Identity([], ["ada"], []).found_in(tmp_path / "b.feather") is None
    cut_off = pa.compress(b"by ada " + np.random.default_rng(0).bytes(2**19).hex().encode(), codec, asbytes=True)[:-9]
    assert Identity([], ["ada"], []).found_in(cut_off) == "ada"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([None, [{"bytes": b"\x89\x00", "path": "ada/1.png"}]]),
        pa.array([None, b"by ada"]),
        pa.array(["a", "ada"]).dictionary_encode(),
        pa.array([[], [("by", "ada")]], pa.map_(pa.string(), pa.string())),
        pa.array([None, "ada"], pa.string_view()),
        pa.array(["1", '"ada"'], pa.json_()),
    ],
    ids=lambda column: str(column.type),
)
def test_a_short_name_is_found_in_any_column_of_a_later_batch(column, tmp_path):
    table = pa.table({"never": pa.array([2**31 - 1] * 2, pa.date32()), "it": column})  # Python has no such date
    feather.write_feather(table, tmp_path / "a.feather", chunksize=1)
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=1)
    assert list(map(Identity([], ["ada"], []).found_in, tmp_path.iterdir())) == ["ada", "ada"]
    assert list(map(Identity([], ["eve"], []).found_in, tmp_path.iterdir())) == [None, None]


def test_the_list_of_packed_files_names_all_code_and_counts_the_data():
    code = [f"files/part{number}.py" for number in range(20)]
    data = [f"files/scans/{number}/1.2.{number}" for number in range(20)] + [f"files/{n}.png" for n in range(20)]
    counted = ["files/scans/**/* (20 files)", "files/**/*.png (20 files)"]
    assert abridged([*code, *data, "files/a.csv"]) == [*code, *counted, "files/a.csv"]


@pytest.mark.slow
@pytest.mark.services
def test_a_pack_reproduces_on_ray_in_another_folder_home_and_environment(sent, tmp_path):
    python, pack = environments.borrowing(tmp_path / "venv"), shutil.copy(sent / "whole.zip", tmp_path)
    variables = private_environment(tmp_path / "home") | SECRET | {"PYTHONPATH": str(environments.ROOT)}
    command = [python, "-m", "study", "reproduce", pack, "--trust-code"]
    ended = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=600)
    assert (ended.returncode, "8 are identical" in ended.stderr) == (0, True), ended.stderr
