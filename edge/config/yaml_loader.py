"""A YAML loader that validates against a pydantic model and reports every error with its line and a fix.

Scalars remain strings until the model converts them, so a password `0123` or a camera ID `1` is kept as written.
Error messages never quote a value, which may be a secret.
"""

import difflib
import os
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from edge.errors import FewviewError
from edge.utils.validation import EMPTY_VALUE_MESSAGE, ConfigModel, ConfigModelT, KeyPath

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 100_000  # With aliases expanded.
MAX_DEPTH = 16
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")  # ${NAME} or ${NAME:-default}
PYDANTIC_BOILERPLATE_PATTERN = re.compile(r"^(Input|String|Tuple|List) | after validation")
STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
MERGE_KEY = "<<"
PLACEHOLDER_KEY = "?"  # Stands for a key that is not a scalar, or that may contain a secret.


def load_yaml(path: Path, select_model: Callable[[dict[str, Any]], type[ConfigModelT]]) -> ConfigModelT:
    """Load the file at `path`, substitute variables, and validate it against `select_model(content)`.

    Raises:
        FewviewError: With one `path:line: key: message` line for every error.
    """
    error_report = _ErrorReport(path)
    content = _NodeConverter(error_report).convert(_parse_file(path), ())
    model_type = select_model(content)
    try:
        config = model_type.model_validate(content)
    except ValidationError as validation_error:
        error_report.add_validation_errors(validation_error.errors(), model_type)
    if error_report.messages:
        raise FewviewError(error_report.format())
    return config


def _parse_file(path: Path) -> yaml.MappingNode:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FewviewError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes. Check the path.")
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line_number = mark.line + 1 if mark else 1
        redacted_reason = re.sub(r" '[^']*'", "", error.problem or "")
        raise FewviewError(
            f"{path}:{line_number}: not valid YAML ({redacted_reason}). Check this line and the previous one: "
            "indent with spaces, close brackets, and quote text that contains punctuation."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise FewviewError(f"{path}: not YAML text. Save it as plain text in UTF-8.") from None
    if not isinstance(root, yaml.MappingNode):
        raise FewviewError(f"{path}: contains no settings. Expected `key: value` lines.")
    return root


def _read_variable(name: str) -> str | None:
    """Read `name` from the environment, else from the file at `<name>_FILE`, else from systemd's credentials."""
    if name in os.environ:
        return os.environ[name]
    value_path = os.environ.get(f"{name}_FILE")
    credentials_directory = os.environ.get("CREDENTIALS_DIRECTORY")
    if not value_path and credentials_directory and Path(credentials_directory, name).is_file():
        value_path = str(Path(credentials_directory, name))
    if not value_path:
        return None
    return Path(value_path).read_text(encoding="utf-8-sig").rstrip("\n")


class _ErrorReport:
    """The error messages of one file, and the line numbers that locate them, by key path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.line_numbers: dict[KeyPath, int] = {}
        self.messages: dict[KeyPath, str] = {}

    def add_validation_errors(self, errors: list[ErrorDetails], model_type: type[ConfigModel]) -> None:
        """Add a message for each of `errors`. A misspelled key is not reported again as a missing one."""
        suggested_key_paths: set[KeyPath] = set()
        for error in sorted(errors, key=lambda error: error["type"] != "extra_forbidden"):
            if error["type"] == "extra_forbidden":
                key_path, message = self._describe_unknown_key(error, model_type, suggested_key_paths)
            else:
                key_path, message = _describe_invalid_value(error)
            if key_path not in suggested_key_paths:
                self.messages.setdefault(key_path, message)

    def format(self) -> str:
        """Return one line for every error, in file order."""
        return "\n".join(
            f"{self.path}:{self._get_line_number(key_path)}: {_format_key_path(key_path)}: {self.messages[key_path]}"
            for key_path in sorted(self.messages, key=self._get_line_number)
        )

    def _describe_unknown_key(
        self, error: ErrorDetails, model_type: type[ConfigModel], suggested_key_paths: set[KeyPath]
    ) -> tuple[KeyPath, str]:
        """Return the key path and message to report, and add the closest valid key to `suggested_key_paths`."""
        key_path = error["loc"]
        parent_path = key_path[:-1]
        valid_keys = _get_valid_keys(model_type, parent_path)
        suggestions = difflib.get_close_matches(str(key_path[-1]).lower(), valid_keys, n=1)
        suggested_key_paths.update((*parent_path, key) for key in suggestions)
        if error["input"] is None:
            # The key may contain a password, as in `{password:secret}`.
            redacted_path = (*parent_path, PLACEHOLDER_KEY)
            self.line_numbers[redacted_path] = self._get_line_number(key_path)
            return redacted_path, "a key without a value; put a space after each colon, and quote text with commas"
        fix = f"did you mean `{suggestions[0]}`?" if suggestions else f"use one of {', '.join(valid_keys)}"
        return key_path, f"unknown key; {fix}"

    def _get_line_number(self, key_path: KeyPath) -> int:
        """Return the line of `key_path`, or of its closest ancestor in the file."""
        while key_path not in self.line_numbers:
            key_path = key_path[:-1]
        return self.line_numbers[key_path]


class _NodeConverter:
    """Converts YAML nodes to dicts, lists, strings and None, recording line numbers and errors in a report."""

    def __init__(self, error_report: _ErrorReport) -> None:
        self._report = error_report
        self._value_count = 0

    def convert(self, node: yaml.Node, key_path: KeyPath) -> Any:
        """Convert `node`, which is located at `key_path`, and its descendants."""
        self._report.line_numbers.setdefault(key_path, node.start_mark.line + 1)
        self._value_count += 1
        if self._value_count > MAX_VALUE_COUNT or len(key_path) > MAX_DEPTH:
            raise FewviewError(
                f"{self._report.path}: over the limit of {MAX_VALUE_COUNT:,} values or {MAX_DEPTH} nesting levels. "
                "Use fewer aliases."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key_path)
        if not node.tag.startswith(STANDARD_TAG_PREFIX):
            self._report.messages[key_path] = "text that starts with ! must be quoted"
        if node.tag.endswith(":null"):
            return None
        return VARIABLE_PATTERN.sub(lambda match: self._resolve_variable(match, key_path), node.value)

    def _convert_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        explicit_items: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = key_node.value if isinstance(key_node, yaml.ScalarNode) else PLACEHOLDER_KEY
            child_path = (*key_path, key)
            self._report.line_numbers[child_path] = key_node.start_mark.line + 1
            if key in explicit_items:
                self._report.messages[child_path] = "duplicate key; remove one"
            explicit_items[key] = self.convert(value_node, child_path)

        merge_value = explicit_items.pop(MERGE_KEY, [])
        merge_sources = merge_value if isinstance(merge_value, list) else [merge_value]
        inherited_items: dict[str, Any] = {}
        for merge_source in merge_sources:
            if isinstance(merge_source, dict):
                inherited_items = merge_source | inherited_items
            else:
                self._report.messages[(*key_path, MERGE_KEY)] = "only a mapping of `key: value` lines can be merged"
        return inherited_items | explicit_items

    def _resolve_variable(self, match: re.Match[str], key_path: KeyPath) -> str:
        name, default = match.groups()
        try:
            value = _read_variable(name)
        except (OSError, UnicodeDecodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8 text")
            self._report.messages[key_path] = f"the file of the variable {name} cannot be read: {reason}"
            return ""
        if default is not None:
            return value or default
        if value is None:
            self._report.messages[key_path] = f"the variable {name} is not set; set it, or write ${{{name}:-default}}"
        return value or ""


def _describe_invalid_value(error: ErrorDetails) -> tuple[KeyPath, str]:
    """Return the key path and message to report for a missing or invalid value."""
    key_path = error["loc"]
    if error["type"] == "missing":
        return key_path, "missing; add it"
    if error["input"] is None:
        return key_path, EMPTY_VALUE_MESSAGE
    if error["type"] in ("model_type", "dict_type"):
        return key_path, "should be a mapping of indented `key: value` lines"
    if error["type"] in ("tuple_type", "list_type"):
        return key_path, "should be a list: [a, b], or lines that start with a dash"
    cause = error.get("ctx", {}).get("error")
    message = str(cause or PYDANTIC_BOILERPLATE_PATTERN.sub("", error["msg"]))
    return (*key_path, *getattr(cause, "key_path", ())), message


def _format_key_path(key_path: KeyPath) -> str:
    """Format `key_path` as, for example, `cameras[0].url`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path).lstrip(".")


def _get_valid_keys(annotation: Any, key_path: KeyPath) -> list[str]:
    """Return the field names of the model at `key_path` inside the type `annotation`."""
    while not _is_config_model(annotation):
        type_arguments = typing.get_args(annotation)
        origin = typing.get_origin(annotation)
        annotation = type_arguments[-1] if origin is dict else type_arguments[0]
        if origin in (list, tuple, dict):
            key_path = key_path[1:]
    if not key_path:
        return list(annotation.model_fields)
    return _get_valid_keys(annotation.model_fields[str(key_path[0])].annotation, key_path[1:])


def _is_config_model(annotation: Any) -> bool:
    # On Python 3.10, `isinstance(list[X], type)` is True, hence the check of the origin.
    is_class = isinstance(annotation, type) and typing.get_origin(annotation) is None
    return is_class and issubclass(annotation, ConfigModel)
