"""Keeps the passwords and tokens in URIs out of params, tags, reports and messages."""

import re

HIDDEN = "***"
SECRET_NAME = r"[\w.-]*(?:password|passwd|pwd|secret|token|key|signature|sig|credential|auth)s?"
# People leave @, / and ? unescaped in a password, so it runs to the last @ of the word.
PASSWORD = re.compile(r"(://[^\s:/@]*:)(?!\d+(?:[/?#]|$))\S*@")
# Without a colon, what stands before a web address's @ is a token rather than a name.
TOKEN = re.compile(r"(https?://)[^\s:/@]+@", re.IGNORECASE)
PARAMETER = re.compile(rf"((?:[?&;]|%3B){SECRET_NAME}(?:=|%3D))[^\s&;'\"]+", re.IGNORECASE)


def redact(text: str) -> str:
    """Works on a URI, and on any text that quotes some.

    >>> redact("postgresql://ml:s3cret@db/mlflow?sslpassword=x")
    'postgresql://ml:***@db/mlflow?sslpassword=***'
    """
    text = PASSWORD.sub(rf"\1{HIDDEN}@", text)
    text = TOKEN.sub(rf"\1{HIDDEN}@", text)
    return PARAMETER.sub(rf"\1{HIDDEN}", text)
