"""A plugin gets its `api_key`, and nothing else does."""

import json
import pickle

import pytest
import yaml

import study
from study import redaction
from study.core import secret_arguments
from study.core.specification import Component
from tests import in_process
from tests.stored import snapshot

KEYS = {"model": "qxzjMODEL1", "data": "qxzjDATA22", "method": "qxzjMETHOD", "address": "qxzjADDRESS"}
SOURCE = """import numpy as np, torch, criteria
def data(headers, source):
    assert headers["Authorization"].endswith("DATA22") and source.endswith("ADDRESS@db/x")
    x = np.random.default_rng(0).normal(size=(100, 2))
    return x, x.sum(1) > 0
def network(input_shape, num_classes, api_key):
    assert "MODEL" in api_key
    return torch.nn.Linear(*input_shape, num_classes)
class Mine(criteria.Criterion):
    def __init__(self, token, fails=False):
        super().__init__()
        assert token.endswith("METHOD")
        self.token, self.fails = token, fails
    def forward(self, losses, epoch):
        if self.fails and epoch > 1:
            raise PermissionError(f"the service refused {self.token}")
        return losses.mean(-1)
"""
TEXT = """seeds: 1
epochs: 2
# api_key: qxzjOLD
dataset:
  name: ./mine.py:data
  headers: {{Authorization: 'Bearer {data}'}}
  source: postgresql://me:{address}@db/x
model: {{name: ./mine.py:network, api_key: {model}}}
methods:
  mine: {{criterion: ./mine.py:Mine, token: &t {method}}}
  failing: {{criterion: ./mine.py:Mine, token: *t, fails: true}}
"""


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", {})
    monkeypatch.setattr(secret_arguments, "_given", {})
    return lambda: (redaction._remembered.clear(), secret_arguments._given.clear())


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "s.yaml").write_text(TEXT.format(**KEYS))
    return tmp_path / "s.yaml"


def test_a_secret_is_nowhere_and_the_study_trains_goes_on_and_reruns(file, folder, command, monkeypatch, new_process):
    trial = in_process.train(file, folder).plan().trials[0]
    study.load(folder).export(trial.id, folder / "model", trust_code=True)
    new_process()
    commands = [["report"], ["trials"], ["select"], ["status", "--tracebacks"], ["rerun", trial.id, "--trust-code"]]
    ended = [command(name, folder, *rest) for name, *rest in commands] + [command("plan", file, "--dir", folder)]
    assert "the service refused ***" in ended[3].out + ended[3].err
    assert "RISKSWEEP_DATA_HEADERS_AUTHORIZATION" in ended[4].err
    assert [str(name) for name, content in snapshot(folder).items() if b"qxzj" in content] == []
    assert "qxzj" not in str(ended)
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="s")._source.plan()
    assert "qxzj" not in json.dumps(tracked.to_json())

    assert study.plan(file, folder, set={"model.api_key": "a new MODEL key"}).methods["why"][0] == ""
    new_process()
    monkeypatch.setenv("RISKSWEEP_DATA_HEADERS_AUTHORIZATION", KEYS["data"])
    monkeypatch.setenv("RISKSWEEP_DATA_SOURCE", f"postgresql://me:{KEYS['address']}@db/x")
    monkeypatch.setenv("RISKSWEEP_NETWORK_API_KEY", KEYS["model"])
    monkeypatch.setenv("RISKSWEEP_MINE_TOKEN", KEYS["method"])
    assert study.load(folder).rerun(trial.id, trust_code=True).identical
    file.write_text(tracked.text)
    assert study.plan(file, folder).methods["why"][0] == ""


@pytest.mark.parametrize(
    "line",
    [
        *["password: 4711", "db_password: 'qx zj'", "apiKey: qxzj", "aws_secret_access_key: qxzj", "hf_token: qxzj"],
        *["wandb_key: 0123456789abcdefqxzj", "auth: [me, qxzj4711]", "credentials: {user: me, word: qxzj4711}"],
        *["service: sk-qxzj4711qxzj4711qxzj4711", "client_secret: >-\n  qxzj 4711\n  more", 'api_key: "qxzj\\"4711"'],
        *["api_key_2: qxzj", "apiKeyOpenai: qxzj4711qxzj", "password_db: qx zj", "token_hf: qxzj", "secret_value: qx"],
        *["token_slack: qxzj4711qxzj4711", "tokens: [qxzj4711qxzj4711]", "key_id: qxzj4711qxzj4711", "password2: qx"],
        *['dsn: "host=db password=qx4711 user=me"', "dsn: host=db password='qx 4711'", "c: Uid=me;Pwd=qx 4711;Db=x"],
        *['extra: ["Authorization: Bearer qxzj4711"]', "extra: ['X-Api-Key: qx']", "extra: [[a, Bearer qxzj4711]]"],
        *["""body: '{"a": 1, "password": "qx"}'""", "flags: --password qx -v --all", "c: Uid=me;PWD={qx;4711}"],
        "azure: AccountName=me;AccountKey=qxzj4711qxzj4711qxzj4711/a==;Suffix=net",
    ],
)
def test_each_kind_of_secret_is_hidden_and_reaches_a_worker(line):
    arguments = yaml.safe_load(line)
    parameters = pickle.loads(pickle.dumps(Component("./m.py:f", arguments))).parameters
    shown = json.dumps(parameters) + repr(parameters) + json.dumps(yaml.safe_load(redaction.redacted_file(line)))
    assert "qx" not in shown and "4711" not in shown
    assert secret_arguments.revealed("f", "", parameters) == arguments
    with pytest.raises(study.InputError, match="put its value in the environment variable"):
        secret_arguments.revealed("f", "", json.loads(json.dumps(parameters)))


def test_a_new_key_is_the_same_identity_and_another_host_is_not():
    def identity(**arguments):
        return secret_arguments.for_identity(Component("./m.py:f", arguments).parameters)

    assert identity(api_key_2="qxzj4711qxzj") == identity(api_key_2="qxzj4712qxzj")
    for arguments in ({"dsn": "host=a password=qxzj4711"}, {"secret_sauce": "ketchup"}):
        assert identity(**arguments) == arguments
    assert redaction.redacted("wrong password qxzj4711") == "wrong password ***"


def test_hyperparameters_with_like_names_stay():
    text = "pad_token: '[PAD]'\ntoken: cls\nlabel_key: category\nfeature_key: resnet50_layer4\n"
    text += "max_tokens: 512\nmask: '***'\n"
    text += "token_dropout: 0.1\npad_token_id: 0\nkey_dim: 64\nnum_keys: 8\ntoken_pooling: attention\n"
    text += "token_model: t5-base-uncased\npassword_length: 8\nsecret_bits: 16\nsecret_rate: 1e-3\nsecret_on: true\n"
    text += "api_key_env: OPENAI_KEY_2024\npassword_file: pw.txt\nsecretion: insulin\ntokenizer: bert2bertlarge512x\n"
    text += "spec: key_dim=64,pad_token=[PAD],max_tokens=512\nprompt: 'Keep it short: one word'\nhead: auth:build\n"
    text += "body: ./secret_sauce.py:Mine\n"
    parameters = Component("./m.py:f", arguments := yaml.safe_load(text)).parameters
    assert json.loads(json.dumps(parameters)) == secret_arguments.revealed("f", "", parameters) == arguments
    assert redaction.redacted_file(text) == text


def test_settings_that_differ_only_in_a_secret_are_refused_and_so_is_one_in_the_source(file, tmp_path):
    with pytest.raises(study.InputError, match="cannot differ in it alone"):
        study.plan(file, tmp_path / "out", set={"methods.mine.model.api_key": ["MODEL one", "MODEL two"]})
    (tmp_path / "mine.py").write_text(f"API_KEY = 'qxzj4711qxzj'\npassword = 'changeme'\n{SOURCE}")
    with pytest.raises(study.InputError, match=r"mine\.py, line 1, holds a password or a key") as refused:
        study.plan(file, tmp_path / "out")
    assert "qxzj" not in str(refused.value)
    assert redaction.line_with_secret("password = 'changeme'\nkey = os.environ['API_KEY']\ntoken = '[CLS]'") is None


def test_a_secret_that_the_last_release_stored_is_not_shown_and_trains_nothing_again(file, tmp_path, monkeypatch):
    file.write_text(file.read_text().replace("token: &t", "model.api_key: qxzjMODEL1, token: &t"))
    monkeypatch.setenv("RISKSWEEP_DATA_SOURCE", f"postgresql://me:{KEYS['address']}@db/x")  # which it did not store
    monkeypatch.setenv("RISKSWEEP_DATA_HEADERS_AUTHORIZATION", f"Bearer {KEYS['data']}")
    with monkeypatch.context() as release:
        release.setattr(secret_arguments, "_hide", lambda _, value: value)
        trial = in_process.train(file, tmp_path / "out").plan().trials[0]
    stored = tmp_path / "out/plans/000001.json"
    stored.write_text(json.dumps({k: v for k, v in json.loads(stored.read_text()).items() if k != "format"}))
    assert "qxzjMODEL1" in stored.read_text()
    assert "qxzj" not in study.load(tmp_path / "out").trials().to_csv()
    assert study.load(tmp_path / "out").rerun(trial.id, trust_code=True).identical
    for _ in range(2):
        assert in_process.train(file, tmp_path / "out").plan().trials[0].training == trial.training
    assert "qxzj" not in (tmp_path / "out/plans/000002.json").read_text()
