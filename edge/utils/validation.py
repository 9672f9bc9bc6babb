"""Base classes and helpers for validating the files that users write."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

EMPTY_VALUE_MESSAGE = "has no value; set one or remove the line, and quote text that starts with # or &"

KeyPath = tuple[str | int, ...]  # Mapping keys and list indices, such as ("cameras", 0, "url").


class ConfigModel(BaseModel):
    """An immutable section of a user-written file. Field names are the file's keys; an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


ConfigModelT = TypeVar("ConfigModelT", bound=ConfigModel)


class ConfigError(ValueError):
    """A validation error at `key_path`, which is relative to the section whose validator raises it."""

    def __init__(self, key_path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.key_path = key_path


def parse_optional_section(section: Any) -> Any:
    """Convert a bare key or `true` to `{}` (enabled, with defaults), and `false` to None (disabled)."""
    if section is None:
        return {}
    if isinstance(section, str | bool):
        is_enabled = TypeAdapter(bool).validate_python(section)
        return {} if is_enabled else None
    return section


def get_first_error_message(validation_error: ValidationError) -> str:
    """Return the message of the first error, without the prefix that pydantic adds to a custom validator's."""
    first_error = validation_error.errors()[0]
    return str(first_error.get("ctx", {}).get("error", first_error["msg"]))
