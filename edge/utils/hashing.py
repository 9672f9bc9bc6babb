"""SHA-256 digests, and the canonical text from which stored digests are computed.

Digests are stored in users' checkpoints, pseudo-labels and galleries, so this text is a file format. It has the syntax
of a Python `repr`, but type and field names are explicit strings, so renaming a class does not change a digest.
"""

import hashlib
from collections.abc import Mapping
from typing import Any


def compute_sha256(content: bytes) -> str:
    """Return the SHA-256 digest of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def format_digest_value(value: Any) -> str:
    """Return `value.to_digest_text()` if it is defined, else `repr(value)`, recursing into tuples and dicts."""
    if hasattr(value, "to_digest_text"):
        return value.to_digest_text()
    if isinstance(value, dict):
        return format_digest_mapping(value)
    if type(value) is tuple:
        items = ", ".join(map(format_digest_value, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    return repr(value)


def format_digest_mapping(mapping: Mapping[str, Any]) -> str:
    """Return the canonical text `{'key': value, ...}`, in the iteration order of `mapping`."""
    items = ", ".join(f"{key!r}: {format_digest_value(value)}" for key, value in mapping.items())
    return f"{{{items}}}"


def format_digest_fields(type_name: str, /, **fields: Any) -> str:
    """Return the canonical text `type_name(field=value, ...)`."""
    arguments = ", ".join(f"{name}={format_digest_value(value)}" for name, value in fields.items())
    return f"{type_name}({arguments})"
