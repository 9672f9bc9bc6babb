"""Minimal edits to YAML text, made by splicing at the parser's source positions.

Every character outside the changed values is preserved. Round-trip libraries such as ruamel.yaml re-emit the whole
document instead, which normalizes indentation, spacing and line endings.
"""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from edge.utils.validation import KeyPath

INDENT_WIDTH = 2


def patch_yaml(text: str, key_path: KeyPath, old_value: Any, new_value: Any) -> str:
    """Return `text` with the value at `key_path` changed from `old_value` to `new_value`.

    Mappings are patched key by key, and block sequences of mappings item by item. Other values are written in flow
    style. Keys that `new_value` lacks are left in the text.

    Raises:
        yaml.YAMLError: If the edit would have to replace a list item that is an alias.
    """
    if old_value == new_value:
        return text
    if isinstance(new_value, dict):
        for key, value in new_value.items():
            text = patch_yaml(text, (*key_path, key), old_value.get(key), value)
        return text

    key_node, node, missing_keys = _find_node(text, key_path)
    if missing_keys and node.value:
        return _insert_key(text, node, missing_keys, new_value)
    if missing_keys:
        return _replace_value(text, key_node, node, _wrap_in_mappings(missing_keys, new_value))
    is_block_sequence = isinstance(node, yaml.SequenceNode) and not node.flow_style
    if is_block_sequence and new_value and isinstance(new_value[0], dict):
        return _patch_block_sequence(text, key_path, node, old_value, new_value)
    return _replace_value(text, key_node, node, new_value)


def _patch_block_sequence(
    text: str, key_path: KeyPath, node: yaml.Node, old_items: Sequence[Any], new_items: Sequence[Any]
) -> str:
    if len(old_items) > len(new_items):
        removed_index = _find_removed_index(old_items, new_items)
        item_node = node.value[removed_index]
        start = text.rfind("-", 0, item_node.start_mark.index)
        end = _find_line_end(text, _get_content_end(item_node))
        remaining_items = [*old_items[:removed_index], *old_items[removed_index + 1 :]]
        return patch_yaml(text[:start].rstrip() + text[end:], key_path, remaining_items, new_items)

    end = _find_line_end(text, _get_content_end(node))
    item_prefix = f"{_detect_newline(text)}{' ' * node.start_mark.column}- "
    appended_text = "".join(item_prefix + _format_flow(item) for item in new_items[len(old_items) :])
    text = text[:end] + appended_text + text[end:]
    for index, old_item in enumerate(old_items):
        text = patch_yaml(text, (*key_path, index), old_item, new_items[index])
    return text


def _find_removed_index(old_items: Sequence[Any], new_items: Sequence[Any]) -> int:
    """Return the first index at which the shorter `new_items` differ. Items are compared by `name` if they have one."""
    for index, (old_item, new_item) in enumerate(zip(old_items, new_items, strict=False)):
        if old_item.get("name", old_item) != new_item.get("name", new_item):
            return index
    return len(new_items)


class _AliasPreservingLoader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose an alias as a scalar at its own source position, instead of resolving it to its anchor's node."""
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = self.get_event()
        return yaml.ScalarNode("alias", "", alias.start_mark, alias.end_mark)


class _NodeLocation(NamedTuple):
    key_node: yaml.Node | None  # None for the root and for a list item.
    node: yaml.Node
    missing_keys: list[str | int]


def _find_node(text: str, key_path: KeyPath) -> _NodeLocation:
    """Return the deepest existing node on `key_path`, with its key node and the remainder of the path."""
    key_node = None
    node: Any = yaml.compose(text, _AliasPreservingLoader)
    remaining_keys = list(key_path)
    while remaining_keys and isinstance(node, yaml.CollectionNode):
        if isinstance(node, yaml.SequenceNode):
            key_node = None
            node = node.value[int(remaining_keys[0])]
        else:
            matching_pairs = [pair for pair in node.value if pair[0].value == remaining_keys[0]]
            if not matching_pairs:
                break
            key_node, node = matching_pairs[0]
        del remaining_keys[0]
    return _NodeLocation(key_node, node, remaining_keys)


def _replace_value(text: str, key_node: yaml.Node | None, node: yaml.Node, value: Any) -> str:
    if key_node is None:
        raise yaml.YAMLError("cannot replace a list item that is an alias")
    return f"{text[: key_node.end_mark.index]}: {_format_flow(value)}{text[_get_content_end(node) :]}"


def _insert_key(text: str, mapping_node: yaml.Node, keys: list[str | int], value: Any) -> str:
    """Append `value`, nested under `keys`, to the non-empty `mapping_node`."""
    end = _get_content_end(mapping_node.value[-1][1])
    if getattr(mapping_node, "flow_style", False):
        entry = _format_flow(_wrap_in_mappings(keys, value))[1:-1]
        return f"{text[:end]}, {entry}{text[end:]}"

    indent = mapping_node.value[0][0].start_mark.column
    # Insert after the rest of the line, and after any comment lines that are indented as part of the mapping.
    trailing_comments = re.match(rf"[^\r\n]*(\r?\n {{{max(indent, 1)},}}#[^\r\n]*)*", text[end:])
    assert trailing_comments is not None  # The pattern matches the empty string.
    end += trailing_comments.end()
    newline = _detect_newline(text)
    key_lines = "".join(f"{newline}{' ' * (indent + INDENT_WIDTH * depth)}{key}:" for depth, key in enumerate(keys))
    return f"{text[:end]}{key_lines} {_format_flow(value)}{text[end:]}"


def _wrap_in_mappings(keys: list[str | int], value: Any) -> Any:
    """Return `{keys[0]: {keys[1]: ... value}}`."""
    for key in reversed(keys):
        value = {key: value}
    return value


def _detect_newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _find_line_end(text: str, offset: int) -> int:
    return offset + len(re.split(r"[\r\n]", text[offset:], maxsplit=1)[0])


def _get_content_end(node: yaml.Node) -> int:
    """Return the offset after the last value of `node`. A block's own `end_mark` includes the comments that follow."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return node.end_mark.index
    last_child = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return _get_content_end(last_child)


def _format_flow(value: Any) -> str:
    """Format `value` as flow-style YAML on one line."""
    # The JSON round trip removes shared references, which PyYAML would emit as anchors.
    plain_value = json.loads(json.dumps(value))
    # Inside a list, a scalar is quoted for flow context and has no document end marker.
    list_text = yaml.safe_dump(
        [plain_value], default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=True
    )
    return list_text.removeprefix("[").removesuffix("]\n")
