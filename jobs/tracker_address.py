"""Where MLflow is, in a form that is safe to show, and without importing it."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from jobs.shipment import shipment

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def tracking_uri() -> str | None:
    """MLFLOW_TRACKING_URI. A server's credentials move to the variables that MLflow has for them,
    since it quotes addresses in its errors and logs."""
    uri = _submitted_or(os.environ.get("MLFLOW_TRACKING_URI"))
    if not uri or not is_server(uri):
        return uri or None
    # Not `urlsplit`, whose error for an odd password quotes it.
    user, _, password = uri.partition("://")[2].rpartition("@")[0].partition(":")
    if user and not password:
        return uri  # MLflow's variables need both
    if user:
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(user)
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(password)
    return public(uri)


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_local(uri: str | None) -> bool:
    """Whether the tracker is a file, which is another one on each node."""
    if not uri or uri.startswith("databricks"):
        return not uri
    return urlsplit(public(uri)).scheme.partition("+")[0] in ("", "file", "sqlite")


def sqlite_file(uri: str) -> Path | None:
    path = uri.removeprefix("sqlite:///")
    return None if path in (uri, ":memory:") else Path(unquote(path.partition("?")[0]))


def public(uri: str) -> str:
    scheme, slashes, rest = uri.partition("://")
    return scheme + slashes + rest.rpartition("@")[2].partition("?")[0]


def without_secrets(text: str, uri: str) -> str:
    credentials, _, rest = uri.partition("://")[2].rpartition("@")
    secret = credentials.partition(":")[2] or credentials
    for each in filter(None, (secret, unquote(secret), rest.partition("?")[2])):
        text = text.replace(each, "***")
    return text


def _submitted_or(own: str | None) -> str | None:
    """The submitter's tracker comes first. The node's own is kept if it is the same one, since it
    has the credentials, or if the submitter's is only their end of a tunnel."""
    theirs = shipment().tracker
    if own and theirs and (public(own) == theirs or urlsplit(theirs).hostname in LOOPBACK):
        return own
    return theirs or own
