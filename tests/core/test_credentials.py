"""No secret is printed, logged or stored, whatever the form of its address."""

import json
import logging
import random
import select
import socket
import traceback
from urllib.parse import quote, quote_plus, unquote, urlsplit

import pytest
import yaml

import study
from study import redaction
from study.redaction import encoded, holds_password, redacted, remember
from study.store.files import Files
from study.tracking.address import checked
from tests import in_process
from tests.processes import free_port
from tests.stored import make_store, snapshot

USERS = ("bob", "bob@corp.org", "bob%40corp.org", "")
SIGNS = [*"@:/#?% &=+'\"\\é;", "%2F", "://", "  "]


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", {})


def password(rng, signs=SIGNS):
    """Also returns its words, none of which may be seen."""
    words = ["".join(rng.choices("qxzjQXZJ", k=4)) for _ in range(rng.randint(1, 4))]
    return "".join(word + rng.choice(signs) for word in words[:-1]) + words[-1] + rng.choice(["", *signs]), words


def shown(words, text):
    return [word for word in words if word.lower() in text.lower()]


def test_a_secret_is_removed_however_it_is_quoted_and_the_rest_stays():
    rng = random.Random(0)
    for _ in range(300):
        redaction._remembered.clear()
        secret, words = password(rng)
        secret = rng.choice([secret, quote(secret, safe="")])
        scheme = rng.choice(["http://", "postgresql+psycopg://", "s3://", "ray://", ""])
        query = rng.choice(["?password=", "?x=1&token=", "?secret_key=", "?access_token="])
        user = rng.choice([*USERS, "dom/bob", "corp.org/emea/bob smith", "bob/admin@REALM", "dom\\bob"])
        address = rng.choice([f"{scheme}{user}:{secret}@db:5432/x", f"{scheme}db/x{query}{secret}"])
        remember(address)
        quoted = [address, repr(address), json.dumps(address), yaml.safe_dump(address, width=20)]
        quoted += [quote(address), quote_plus(address), unquote(address), address.lower()]
        for text in [*quoted, *([f"wrong password {secret}"] if len(secret) > 5 else [])]:
            safe = redacted(f"cannot reach {text}\nafter 3 tries")
            assert shown(words, safe) == [], (address, text)
            assert safe.startswith("cannot reach ") and safe.endswith(" 3 tries")


def test_libraries_get_the_password_that_was_meant():
    rng = random.Random(1)
    for _ in range(100):
        secret, _ = password(rng, [sign for sign in SIGNS if sign != "%2F"])
        for written in (secret, quote(secret, safe="")):
            parts = urlsplit(encoded(f"http://bob@corp.org:{written}@host:5000/x"))
            found = unquote(parts.username), unquote(parts.password), parts.hostname, parts.port
            assert found == ("bob@corp.org", secret, "host", 5000)
    for address in ("http://hub:8000/user/me%40lab", "postgresql://db:5432/x?user=me%40lab", "http://hub/me@lab"):
        assert encoded(address) == address


def test_no_command_shows_a_secret(tmp_path, command):
    make_store(tmp_path, {"m": [{1: [0.5, 0.6]}]})
    rng, down = random.Random(2), f"127.0.0.1:{free_port()}"
    for user in USERS[:3]:
        secret, words = password(rng)
        login = f"{user}:{secret}@{down}"
        uris = [f"http://{login}", login, f"postgresql://{login}/x", f"http://{down}?token={secret}", f"ftp://{login}"]
        commands = [["sync", tmp_path, f"--tracking-uri={uri}"] for uri in [*uris, f"http://{down}/{secret}@{down}"]]
        commands += [["status", f"s3://dom/{login}/x"], ["status", tmp_path, f"http://dom/{login}"]]
        commands += [["status", f"s3://{login}/x"], ["status", f"{login}/x"], ["status", tmp_path, f"http://{login}"]]
        commands += [["run", f"https://{login}/a.yaml"], ["job", "status", "x", "--address", login]]
        for arguments in commands:
            redaction._remembered.clear()
            ended = command(*arguments)
            assert (ended.code in (1, 2), shown(words, ended.out + ended.err)) == (True, []), (arguments, ended)
            assert "Traceback" not in ended.err


@pytest.mark.parametrize("form", ["http://{at}/bob:qx/zj QXZJ@host", "http://{at}/qx/zj QXZJ@host"])
def test_an_address_that_reads_in_two_ways_is_refused_before_any_request(tmp_path, command, monkeypatch, form):
    make_store(tmp_path, {"m": [{1: [0.5, 0.6]}]})
    with socket.create_server(("127.0.0.1", 0)) as server:
        here = f"127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", f"http://{here}")  # so that any request would come to this test
        monkeypatch.setenv("no_proxy", "none")
        address = form.format(at="domain" if "bob" in form else here)
        reading = ["select", "--experiment=x", "--tracking-uri"]
        for arguments in (["sync", tmp_path, "--tracking-uri"], reading, ["job", "status", "x", "--address"]):
            redaction._remembered.clear()
            ended = command(*arguments, address)
            assert (ended.code, shown(["qx/", "zj", "QXZJ"], ended.out + ended.err)) == (2, []), ended
            assert "%2F" in ended.err
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with pytest.raises(study.InputError, match="AWS_ENDPOINT_URL was not used"):
            Files("s3://bucket/x?region=us-east-1")
        assert select.select([server], [], [], 0)[0] == []
    parts = urlsplit(checked("http://domain%2Fbob:qx%2Fzj@host"))
    assert (unquote(parts.username), unquote(parts.password), parts.hostname) == ("domain/bob", "qx/zj", "host")


def test_a_traceback_and_a_librarys_log_show_none(tmp_path, caplog):
    make_store(tmp_path, {"m": [{1: [0.5, 0.6]}]})
    uri = f"http://127.0.0.1:{free_port()}?token=qx%zj QXZJ"
    with caplog.at_level(logging.DEBUG), pytest.raises(study.StudyError) as raised:
        study.load(tmp_path).sync(uri)
    logging.getLogger("a.library").error("GET %s failed", uri, exc_info=ValueError(uri))
    assert "GET http://127.0.0.1" in caplog.text
    assert shown(["qx%", "QXZJ"], "".join(traceback.format_exception(raised.value)) + caplog.text) == []


def test_addresses_and_keys_in_the_environment_are_secret(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://me@lab:open sesame@s3:9000")
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("PWD", "/home/me")
    assert redacted("open%20sesame, hunter2hunter2 in /home/me") == "***, *** in /home/me"


def test_an_address_that_never_came_in_is_known_by_its_form():
    assert redacted("at postgresql://me@lab:pa ss/w@db/x, then") == "at postgresql://me@lab:***@db/x, then"
    assert redacted("at http://dom/bob:pass@host/x, then") == "at http://dom/bob:***@host/x, then"
    assert redacted("https://a-token@host/x?api_key=abc") == "https://***@host/x?api_key=***"
    assert redacted("http://host:5000/path and me@example.org") == "http://host:5000/path and me@example.org"


def test_an_address_is_refused_for_its_form_and_not_for_a_word_that_is_also_a_password(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "mlflow")
    harmless = ["http://mlflow:5000", "postgresql://mlflow@db/mlflow", "sqlite:////a:b@c/d", "val:ndcg@10", "a:b@k"]
    assert not any(map(holds_password, harmless))
    assert all(map(holds_password, ["https://a-token@host", "me:x@host", "postgresql://db/x?password=y"]))
    assert redaction.redacted_values(["ndcg:val@top", "me:x@db/x"]) == ["ndcg:val@top", "me:***@db/x"]


def test_a_password_in_a_study_file_is_in_neither_the_store_nor_mlflow(tmp_path, folder):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def load(source):\n"
        "    assert len(source) == 41\n"
        "    x = np.random.default_rng(0).normal(size=(100, 2))\n"
        "    return x, x[:, 0] > 0\n"
    )
    (tmp_path / "s.yaml").write_text(
        "name: digits\nseeds: 1\nepochs: 1\nmodel: {hidden: 2}\nmethods: {mean: {}}\n"
        "# was: mysql://me:digits@old/x\n# and http://me:Z@ZZ ZZ@older\n"
        "dataset: {name: ./mine.py:load, source: 'postgresql://me@lab:QQQQ''s #JJJJ@db/train'}\n"
    )
    store = in_process.train(tmp_path / "s.yaml", folder)
    study.load(folder).sync()
    assert study.load(folder).status().counts["complete"] == 1
    assert study.plan(tmp_path / "s.yaml", folder).missing == 0
    assert store.plan().text.startswith("name: digits\n") and "me@lab:***@db/train" in store.plan().text
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="digits")._source.plan()
    stored = b"".join(snapshot(folder).values()) + json.dumps(tracked.to_json()).encode()
    assert [word for word in (b"s #JJJJ", b":QQQQ", b"ZZ ZZ", b":digits@") if word in stored] == []


@pytest.mark.parametrize(
    "address",
    [
        *[
            "http//bob:{}@host",
            "//bob:{}@host",
            "http://bob smith:{}@host",
            "postgresql://bob:{}",
            "http://bob:{}%40host",
        ],
        *["http://host/?pass={}", "http://host/#access_token={}", "mssql:///?odbc_connect=UID%3Dbob%3BPWD%3D{}"],
    ],
)
def test_a_mistyped_or_unusual_address_shows_no_secret(address):
    assert "qxzjQ" not in redacted(remember(address.format("qxzjQ")))


def test_a_text_that_is_no_address_of_mlflow_is_not_repeated():
    with pytest.raises(study.InputError, match="is no address") as raised:
        checked("host=db password = 'qx zj'")
    assert shown(["qx", "zj"], str(raised.value)) == []


def test_a_comment_that_cites_an_address_is_stored_as_it_is():
    text = "# from https://example.org, doi:10.1000/182\n# https://example.org is kept by: me@lab\n"
    assert redaction.redacted_file(text) == text
