"""Parsing of camera URLs, in which a secret may contain any character without percent-encoding."""

import re
from collections.abc import Callable
from typing import NamedTuple

URL_PATTERN = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?P<body>.*)", re.DOTALL)
# `edge.init` parses URLs in which `${NAME}` has not been substituted.
ADDRESS_PATTERN = re.compile(
    r"(?P<host>\[[^\]@/]+\]|(?:\$\{[^}]*\}|[\w.-])+)(?::(?:\d+|\$\{[^}]*\}))?(?P<path>[/?].*)?", re.DOTALL
)
IP_ADDRESS_PATTERN = re.compile(r"\d+(\.\d+){3}|\[.+\]")

SECRET_NAME = r"(?:password|passwd|pass|pas|pwd|psw|pw|token|secret|key|auth|signature|sig)"  # Or a name's suffix.
PARAMETER_PATTERN = re.compile(rf"(?:[?&;]\w+|user|username|{SECRET_NAME})=", re.IGNORECASE)
SECRET_PARAMETER_PATTERN = re.compile(
    rf"""
    (?P<underscore_separator> =[^&;,/?=]*_ )?  # As in `user=viewer_password=secret_channel=1`.
    {SECRET_NAME}=(?P<value>.*?)
    (?=
        & | $ | \.sdp(?:\?|$) | _channel= | _stream=
        | (?(underscore_separator) _[a-z]+ | [;,/?]\w+ ) =[^=&]  # The next parameter, but not the padding of base64.
    )
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


class StreamUrl(NamedTuple):
    """The components of `scheme://userinfo@location`, as written. `location` is the host, port, path and query."""

    scheme: str
    userinfo: str
    location: str


def parse_stream_url(url: str) -> StreamUrl | None:
    """Split `url`, or return None if it has no `scheme://`.

    A password in the user information may contain `@` and `/`, and so may the path. The user information therefore
    extends to the last `@`, unless an earlier host is followed by a path that unambiguously contains that `@`.
    """
    url_match = URL_PATTERN.fullmatch(url)
    if url_match is None:
        return None
    segments = url_match["body"].split("@")
    candidates = [
        StreamUrl(url_match["scheme"], "@".join(segments[:segment_index]), "@".join(segments[segment_index:]))
        for segment_index in range(len(segments))
    ]
    valid_candidates = [candidate for candidate in candidates if ADDRESS_PATTERN.fullmatch(candidate.location)]
    return next(filter(_is_unambiguous, valid_candidates), (valid_candidates or candidates)[-1])


def replace_secret_parameters(location: str, get_replacement: Callable[[str], str]) -> str:
    """Replace the value of each password or token parameter in `location` with `get_replacement(value)`.

    An empty value, and one that is a `${NAME}` variable, is kept.
    """

    def replace_value(parameter: re.Match[str]) -> str:
        value = parameter["value"]
        if not value or value.startswith("${"):
            return parameter[0]
        return parameter[0].removesuffix(value) + get_replacement(value)

    return SECRET_PARAMETER_PATTERN.sub(replace_value, location)


def _is_unambiguous(candidate: StreamUrl) -> bool:
    """Return True if the text before the first `@` of `candidate.location` is not plausibly part of a password."""
    address = ADDRESS_PATTERN.fullmatch(candidate.location.partition("@")[0])
    if address is None:
        return False
    has_password_separator = ":" in candidate.userinfo + address.string
    has_parameter = PARAMETER_PATTERN.search(address["path"] or "") is not None
    return not has_password_separator or has_parameter or IP_ADDRESS_PATTERN.fullmatch(address["host"]) is not None
