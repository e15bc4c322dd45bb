"""Keeps passwords and keys out of messages and stored text."""

import os
import re

_IN_ADDRESS = re.compile(r"(?<=://)([^\s/:@]*):\S*@")
_AS_USER = re.compile(r"\b(https?://)[^\s/:@]+@")  # a token in place of the user's name
_IN_QUERY = re.compile(r"\b(password|secret_key|token)=[^\s&'\"]+", re.IGNORECASE)
_SECRET_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "PGPASSWORD",
    "RAY_AUTH_TOKEN",
)
_SHORTEST = 6  # anything shorter would blank ordinary words


def redacted(text: object) -> str:
    safe = _blanked(str(text))
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "")) >= _SHORTEST:
            safe = safe.replace(secret, "***")
    return safe


def holds_password(address: str) -> bool:
    """Looks at the form of the address alone, since a host name may happen to equal a password."""
    return _blanked(address) != address


def _blanked(text: str) -> str:
    return _IN_QUERY.sub(r"\1=***", _AS_USER.sub(r"\1***@", _IN_ADDRESS.sub(r"\1:***@", text)))
