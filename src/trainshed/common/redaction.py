"""Removal of credentials from text that is printed, logged or recorded."""

import os
import re

MASK = "***"
SECRET_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "TRAINSHED_AWS_SECRET_ACCESS_KEY",
    "TRAINSHED_AWS_SESSION_TOKEN",
    "HF_TOKEN",
    "PGPASSWORD",
)
# A shorter value, such as "trainshed" in a test installation, also occurs in ordinary text.
MIN_SECRET_LENGTH = 12
_URL_SECRET_PATTERNS = (
    # A password may contain an unescaped `@` or `/`. Digits and a slash are a port instead.
    re.compile(r"(://[^\s/:]*:)(?!\d+/)\S+(?=@)"),
    re.compile(r"(https?://)[^\s/:]+(?=@)"),  # a token in place of the user name
    re.compile(
        r"([?&](?:[\w-]*(?:password|secret|token|signature|credential|key)[\w-]*|sig)=)[^\s&'\"]+",
        re.IGNORECASE,
    ),
)
# http.client quotes a rejected header, such as a token with a line break.
_HEADER_PATTERN = re.compile(r"(Invalid header value )b?(['\"]).*\2")


def redact_url(text: str) -> str:
    """Mask the passwords, tokens and signatures of the URLs in `text`."""
    for pattern in _URL_SECRET_PATTERNS if "://" in text else ():
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def redact_secrets(text: str) -> str:
    """Mask credentials in URLs and HTTP headers, and the values of `SECRET_VARIABLES`."""
    for name in SECRET_VARIABLES:
        # Split, because a message may escape or strip the whitespace of a malformed value.
        for fragment in re.findall(rf"[!-~]{{{MIN_SECRET_LENGTH},}}", os.getenv(name, "")):
            text = text.replace(fragment, MASK)
    return _HEADER_PATTERN.sub(rf"\1{MASK}", redact_url(text))
