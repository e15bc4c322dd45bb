"""Keeps passwords and keys out of messages and stored text.

A secret is removed by its value. An address is taken apart where it enters the program, when it is still known where it
begins and ends. Its secrets are then found in any text, however a library has quoted or encoded them. Only an address
that never passed through here, such as one in a plugin's code, is recognised by its form. A secret that stands alone,
as in `api_key: …`, is known by the name of its key. So is one inside a text, as in `host=db password=…`.
"""

import functools
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes

BLANK = "***"
_SHORTEST = 6  # a shorter secret is removed only inside its address, as it would blank ordinary words and numbers
_FOLD = r"(?:\\\n *\\?)?"  # YAML may break a quoted line anywhere
_SECRET_NAME = r"[\w.-]*(?:password|passwd|pwd|secret|token|signature|credential|(?:api|access|secret)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{_SECRET_NAME}(?:_id)?(?<!^PWD)(?<!^OLDPWD)", re.IGNORECASE)

# Of a key in a study file, or a variable in a plugin's source.
_PASSWORD_NAME = r"password|passwd|pwd|passphrase"
_CERTAIN_NAME = (
    rf"{_PASSWORD_NAME}|secrets?|credentials?|authorization|(?:api|access|secret|private|auth|license)[_-]?keys?(?:_?id)?"
    r"|(?:api|access|auth|bearer|hf|hub|refresh|secret|session)[_-]?tokens?|token[_-]?(?:api|hf|hub)"
)
_CERTAIN = re.compile(rf"(?:{_CERTAIN_NAME})$", re.IGNORECASE)
# A name may go on after the word, as in `api_key_2`, unless it then only describes the secret, as `password_file` does.
_DESCRIBING = r"file|path|dir|folder|name|env|var|variable|col|column|field|header|type|kind|mode|method|len|length"
_GOES_ON = rf"(?:[\d_.-]|(?-i:(?<=[a-z])[A-Z]))(?![\w.-]*?(?<=[_.-])(?:{_DESCRIBING})s?\b)[\w.-]*"
_CERTAIN_FIRST = re.compile(rf"(?:{_CERTAIN_NAME}){_GOES_ON}$", re.IGNORECASE)
_ANYWHERE = re.compile(r"(?:(?<![a-z])|(?-i:(?=[A-Z])))(?:token|key|auth|pass|pw|bearer|cookie)s?(?-i:(?![a-z]))", re.I)
_LIKELY = re.compile(r"(?:token|(?<![a-z])(?:auth|pass|pw|bearer|cookie))$", re.IGNORECASE)
_OF_A_TOKENIZER = re.compile(r"(?:pad|[be]os|cls|sep|unk|mask|start|end|stop|special|class)_?token$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?:[A-Za-z0-9+=-]{12,}|\S*[A-Za-z0-9]{20}\S*)")
_VERY_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?:[\w+=-]*[A-Za-z0-9]{16}[\w+/=-]*|[0-9a-fA-F-]{32,})")
# As OpenAI, Anthropic, Hugging Face, GitHub, GitLab, Slack, Amazon and Google issue them.
_ISSUED = re.compile(
    r"\b(?:(?:sk-|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza)[\w-]*?(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{16}[\w-]*)"
)
_GETS = r"""['"]?[ \t]*[:=][ \t]*"""
_WORDS = r"[^\s\[{&*|>#][^\s,}\]]*(?:[ \w-]*\w(?= *(?:[,}\]#\n]|$)))?"
_ASSIGNED = re.compile(  # but not `secret_bits: 16`, or the reference `secret_sauce.py:Mine`
    rf"((?:{_CERTAIN_NAME})(?:{_GOES_ON}(?!:\w|{_GETS}[\d.e-]+(?![^\s,}}\]])))?{_GETS})"
    rf"""(?!null\b|true\b|false\b|~|[\\'"]*\*\*\*)("[^"\n]*"|'[^'\n]*'|{_WORDS})""",
    re.IGNORECASE,
)
_SETTING = re.compile(  # a whole line, whose value has letters and digits
    rf"""[ \t-]*(?:export )?['"]?(?P<name>\w[\w.-]*){_GETS}['"]?"""
    r"""(?P<value>(?=[^\s'"]*\d)(?=[^\s'"]*[A-Za-z])[^\s'"{}.,]{8,})['"]?,?(?:\s+#.*|\s*)"""
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----")
# A name and its value inside a text: in a connection string, a header, JSON or a command line.
_PAIR = re.compile(
    r"""(?<![\w.-])(?=(?P<before>(?:[\w.-]+ *= *|(?<![^\n'"{])[\w.-]+(?:: +|['"]: *)|--[\w-]+ +|Bearer +)"""
    r"""(?P<quote>['"])?)(?P<secret>(?(quote).+?(?=(?P=quote))|(?:\{.*?\}|.+?(?=;|[\s,&]+[\w.-]+=[^=]| --|$)))))""",
    re.MULTILINE,
)

# In a whole address. A user's name may hold an @ or a blank, and a password anything at all.
_USER = r"[^\s/:\[]*(?: [^\s/:\[]+(?=:\S))?"
_PASSWORD = re.compile(rf"(?:^(?![^:]*://)(?:\w*//)?|://)(?P<user>{_USER}):(?P<secret>.+)@", re.DOTALL)
# The user's name may hold a slash, as in DOMAIN/user. That can also be read as a host and a path.
_AFTER_SLASH = re.compile(r"(?:^(?![^:]*://)|://)\w[^\s/:]*/[^:]*:(?P<secret>.+)@", re.DOTALL)
_NO_PORT = re.compile(r"://(?P<user>[^\s/:\[]+):(?!\d+(?:[/?#,;\s]|\Z))(?P<secret>[^/\s]+)")  # the @host was left out
_TOKEN = re.compile(r"(?:^|\b(?:https?|ray)://)(?P<secret>[^/:]+)@", re.IGNORECASE)  # in place of the user's name
_SECRET_KEY = rf"{_SECRET_NAME}|sig|key|pass|auth|odbc_connect"
_QUERY = re.compile(rf"[?&;#](?P<name>{_SECRET_KEY})=(?P<secret>.+?)(?=&[\w.-]+=|\Z)", re.I | re.DOTALL)
_PORT_AND_PATH = re.compile(r"\d+/")
_WITHOUT_SCHEME = re.compile(r"[^\s/:]+:\S.*@(?:[A-Za-z][\w-]*[.:/]\w|\d+\.\d+\.\d+\.\d+|\[)")
_BARE_HOST = re.compile(r"[^\s/:]+:\S.*@[A-Za-z]\w")  # in a study file this may be a column, as `ndcg:val@top`

# In running text.
_FORMS = {
    re.compile(r"(?<=://)([^\s/:\[]*):(?:\S*|(?!\d+\b).*? \S*)@"): rf"\1:{BLANK}@",
    re.compile(r"(?<=://)(\w[^\s/:]*/[^\s:]*):\S+@"): rf"\1:{BLANK}@",
    re.compile(r"\b(https?://)[^\s/:]+@"): rf"\1{BLANK}@",
    re.compile(rf"((?:[?&;]{_SECRET_NAME}|\bpassword|\bsecret_key|\btoken)=)[^\s&'\"]+", re.I): rf"\1{BLANK}",
}


class _Secret(NamedTuple):
    value: str
    before: str = ""  # what stands on either side of it in its address
    after: str = ""


_remembered: dict[_Secret, None] = {}


def remember(address: str) -> str:
    """Returns the address. From now on `redacted` removes its secrets, and so does every logger of this process."""
    _remember(_secrets(address))
    return address


def remember_all(data: Any) -> None:
    """Remembers the secrets among the values of a study file, or of other JSON data."""
    for names, value in _leaves(data, ()):
        if is_secret(names, value) or may_be_secret(names, value):
            remember_value(str(value))
        elif isinstance(value, str):
            _remember(_inside(value))


def remember_value(secret: str) -> None:
    """For a secret that stands alone, or for a whole address."""
    is_alone = len(secret) >= _SHORTEST and not (_is_address(secret) and _secrets(secret))
    _remember(_inside(secret) + [_Secret(secret)] * is_alone)


def has_secret_name(names: Sequence[str]) -> bool:
    """`names` are the keys that lead to a value. All that stands under `credentials`, for example, is secret."""
    forms = (_CERTAIN, _CERTAIN_FIRST, _LIKELY, _ANYWHERE)
    return any(name.lower().endswith("key") or any(form.search(name) for form in forms) for name in names)


def is_secret(names: Sequence[str], value: Any) -> bool:
    if type(value) is int:
        return bool(names and re.search(rf"(?:{_PASSWORD_NAME}|api_?key)$", names[-1], re.IGNORECASE))
    if not isinstance(value, str) or not value or value.startswith(BLANK):
        return False
    if any(map(_CERTAIN.search, names)) or (any(map(_CERTAIN_FIRST.search, names)) and _RANDOM.fullmatch(value)):
        return True
    return bool(_ISSUED.fullmatch(value)) and has_secret_name(names)


def may_be_secret(names: Sequence[str], value: Any) -> bool:
    """For names such as `token` and `wandb_key`, where the value decides: `pad_token` and `label_key` hold words."""
    if not isinstance(value, str) or not value or not names or value.startswith(BLANK):
        return False
    name = next((each for each in reversed(names) if not each.isdecimal()), "")
    if _CERTAIN_FIRST.search(name):
        return not re.fullmatch(r"[\d.]+e-?\d+", value)  # YAML reads 1e-3 as a text
    if _LIKELY.search(name) and not _OF_A_TOKENIZER.search(name):
        return len(value) >= _SHORTEST and value[0] not in "<["
    if name.lower().endswith("key") and _RANDOM.fullmatch(value):
        return True
    return bool(_ISSUED.fullmatch(value) or (_ANYWHERE.search(name) and _VERY_RANDOM.fullmatch(value)))


def is_hidden(name: str, value: str) -> bool:
    return is_secret([name], value) or may_be_secret([name], value)


def has_blanked_pair(text: str) -> bool:
    """As in `host=db password=***`."""
    return any(pair.value == BLANK and has_secret_name([name]) for name, pair in _pairs(text))


def line_with_private_key(text: str) -> int | None:
    return text.count("\n", 0, found.start()) + 1 if (found := _PRIVATE_KEY.search(text)) else None


def line_with_secret(source: str) -> int | None:
    """The first line of Python source that spells out a key or a password. A word such as "changeme" is none."""
    known = [secret.value for secret in _in_environment() if _RANDOM.fullmatch(secret.value)]
    for number, line in enumerate(source.splitlines(), 1):
        quoted = [found[2][1:-1] for found in _ASSIGNED.finditer(line) if found[2][0] in "'\""]
        passwords = re.findall(r"://[^\s/:]+:([^\s/@{}%$<>]+)@", line)
        is_spelled = any(re.fullmatch(r"(?=.*\d)(?=.*[a-z])[^\s{}/.]{8,}", each) for each in (*quoted, *passwords))
        if is_spelled or _ISSUED.search(line) or any(value in line for value in known):
            return number
    return None


def setting_with_secret(text: str) -> int | None:
    """As `line_with_secret`, for a settings file such as YAML or INI, whose values need no quotes."""
    lines = [line_with_secret(text), line_with_private_key(text)]
    for number, line in enumerate(text.splitlines(), 1):
        if (found := _SETTING.fullmatch(line)) and is_hidden(found["name"], found["value"]):
            lines.append(number)
    return min(filter(None, lines), default=None)


def redacted(text: object) -> str:
    """For a message or a traceback."""
    secrets = [*_remembered, *_in_environment()]
    alone = [_Secret(secret.value) for secret in secrets if len(secret.value) >= _SHORTEST]
    return _by_form(_by_value(str(text), [*(secret for secret in secrets if secret.before or secret.after), *alone]))


def redacted_file(text: str) -> str:
    """For a study file's text. The password of an address goes only there, even if it equals some other word."""
    comments = [found[1] for found in re.finditer(r"#.*?(\w+://.*)", text) if not is_ambiguous(found[1])]
    text = _by_form(_by_value(text, [*_remembered, *(secret for each in comments for secret in _secrets(each))]))
    text = _ISSUED.sub(BLANK, _ASSIGNED.sub(rf'\1"{BLANK}"', text))
    return re.sub(r"(?<=[ \[])\*\*\*(?=[,}\]]| *(?:#|$))", f'"{BLANK}"', text, flags=re.M)  # or YAML reads an alias


def redacted_values(data: Any) -> Any:
    """A copy of JSON data, with the secrets inside its addresses and other texts removed."""
    if isinstance(data, Mapping):
        return {key: redacted_values(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [redacted_values(value) for value in data]
    if not isinstance(data, str):
        return data
    _remember(found := _inside(data))
    return _by_value(str(data), found)  # a `Secret` loses its value


def one_line(error: object, longest: int = 300) -> str:
    """A library's error, for a message. It is cut after its secrets are removed, or half of one could stay."""
    return " ".join(redacted(error).split())[:longest] or type(error).__name__


def holds_password(address: str) -> bool:
    """Looks at the address alone, since a host name may happen to equal a password."""
    return bool(_is_address(address) or _BARE_HOST.match(address)) and bool(_secrets(address))


def encoded(address: str) -> str:
    """Percent-encodes the user's name and password. A library would take a `/` or `@` in them for the host's start.

    Raises a ValueError for an address that reads in two ways, since one of them sends the password to another host.
    """
    if is_ambiguous(address):
        raise ValueError(
            "it is unclear where its host begins. If the part before the last @ is a user and a password, write each "
            "/ in that part as %2F. If that @ belongs to the path or the query, write it as %40"
        )
    if (found := _PASSWORD.search(address)) is None:
        return address
    user, secret = (quote(unquote_to_bytes(part), safe="") for part in found.groups())
    return f"{address[: found.start('user')]}{user}:{secret}{address[found.end('secret') :]}"


def is_ambiguous(address: str) -> bool:
    """Whether its last `@` may instead be in a path or a query, as in `http://host:8000/user/me@lab`."""
    found = _PASSWORD.search(address)
    if found is None:
        return bool(_AFTER_SLASH.search(address))
    query = _QUERY.search(address)
    return bool(_PORT_AND_PATH.match(found["secret"]) or (query and query.start() < found.end()))


def _remember(secrets: Sequence[_Secret]) -> None:
    if secrets:
        _redact_logs()
    _remembered.update(dict.fromkeys(secrets))


def _inside(text: str) -> list[_Secret]:
    named = [pair for name, pair in _pairs(text) if has_secret_name([name]) and is_hidden(name, pair.value)]
    return [*(_secrets(text) if _is_address(text) else ()), *named]


def _pairs(text: str) -> Iterator[tuple[str, _Secret]]:
    for found in _PAIR.finditer(text):
        yield found["before"].strip("-=:'\" "), _Secret(found["secret"], found["before"])


def _is_address(text: str) -> bool:
    return "://" in text or bool(_WITHOUT_SCHEME.match(text))


def _secrets(address: str) -> list[_Secret]:
    found = [_Secret(each["secret"], f"{each['name']}=") for each in _QUERY.finditer(address)]
    if password := _AFTER_SLASH.search(address):
        found.append(_Secret(password["secret"], ":", "@"))
    if password := _PASSWORD.search(address):
        found.append(_Secret(password["secret"], ":", "@"))
    elif token := _TOKEN.search(address):
        found.append(_Secret(token["secret"], after="@"))
    elif alone := _NO_PORT.search(address):
        found.append(_Secret(alone["secret"], f"{alone['user']}:"))
    return [secret for secret in found if secret.value != BLANK]


def _in_environment() -> Iterator[_Secret]:
    for name, value in list(os.environ.items()):
        if _SECRET_VARIABLE.fullmatch(name) or (_CERTAIN_FIRST.search(name) and _RANDOM.fullmatch(value)):
            yield _Secret(value)
        elif _is_address(value):
            yield from _secrets(value)


def _leaves(data: Any, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(data, Mapping | list | tuple):
        for name, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _leaves(value, (*names, str(name)))
    else:
        yield names, data


def _by_value(text: str, secrets: list[_Secret]) -> str:
    """All are found before any is removed, because two may overlap."""
    pieces: list[str] = []
    end = 0
    for start, stop in sorted(found.span(1) for secret in secrets for found in _finder(secret).finditer(text)):
        if start > end or not pieces:
            pieces += [text[end:start], BLANK]
        end = max(end, stop)
    return "".join(pieces) + text[end:]


def _by_form(text: str) -> str:
    for form, replacement in _FORMS.items():
        text = form.sub(replacement, text)
    return text


@functools.cache
def _finder(secret: _Secret) -> re.Pattern[str]:
    values = "|".join(map(_spellings, dict.fromkeys([secret.value, unquote(secret.value)])))
    return re.compile(f"{_spellings(secret.before)}({values}){_spellings(secret.after)}", re.IGNORECASE)


def _spellings(text: str) -> str:
    """A pattern for the text as it is, percent-encoded, as a path, or quoted and folded by Python, JSON or YAML."""
    parts = []
    for part in re.findall(r"\s+|/+|.", text):
        percent = quote(part, "", errors="replace")
        forms = {part, percent, quote(percent), json.dumps(part)[1:-1], ascii(part)[1:-1]}
        forms |= {"''", "\\'"} if part == "'" else {"/"} if part[0] == "/" else {part.replace(" ", "+")}
        either = [re.escape(form) for form in sorted(forms, key=len, reverse=True)]
        parts.append("(?:" + "|".join([r"\s+", *either] if part.isspace() else either) + ")")
    return _FOLD.join(parts)


@functools.cache  # once is enough
def _redact_logs() -> None:
    """Libraries log addresses too, through handlers that are not ours."""
    make = logging.getLogRecordFactory()

    def make_redacted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        try:
            message = record.getMessage()
        except Exception:  # its handler reports a faulty call
            return record
        if (safe := redacted(message)) != message:
            record.msg, record.args = safe, ()
        if record.exc_info:
            record.exc_text = redacted(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(make_redacted)
