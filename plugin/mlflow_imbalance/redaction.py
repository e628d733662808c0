"""Keeps the passwords and tokens in URIs out of params, tags, reports and messages."""

import re

HIDDEN = "***"
SECRET_NAME = (
    r"(?:[\w.-]*(?:password|passwd|pwd|secret|token|signature|credentials?)"
    r"|(?:[\w.-]*(?:[_.-]|api|access|account))?(?:key|sig|auth))"
)
# People leave @, / and ? unescaped in a password, so it runs to the last @ of the word.
PASSWORD = re.compile(r"((?:https?)?://[^\s:/]*:)\S*@")
# Where digits and a path follow a web address's colon, they are its port.
WEB_PORT = re.compile(r"https?://[^\s:/]*:\d+[/?#]", re.IGNORECASE)
# Without a colon, what stands before a web address's @ is a token rather than a name.
TOKEN = re.compile(r"(https?://)[^\s:/@]+@", re.IGNORECASE)
PARAMETER = re.compile(rf"((?:[?&;]|%3B){SECRET_NAME}(?:=|%3D))[^\s&;'\"]+", re.IGNORECASE)


def redact(text: str) -> str:
    """Replaces the secrets in a URI, or in any text that quotes URIs, with `***`.

    >>> redact("postgresql://ml:s3cret@db/mlflow?sslpassword=x")
    'postgresql://ml:***@db/mlflow?sslpassword=***'
    """
    text = PASSWORD.sub(hide_password, text)
    text = TOKEN.sub(rf"\1{HIDDEN}@", text)
    return PARAMETER.sub(rf"\1{HIDDEN}", text)


def hide_password(match: re.Match[str]) -> str:
    return match[0] if WEB_PORT.match(match[0]) else f"{match[1]}{HIDDEN}@"
