"""Stored keys of records."""

from typing import Annotated

import pytest
from pydantic import Field, ValidationError

from edge.utils.records import Record


class Inner(Record):
    max_views: Annotated[int, Field(alias="views")] = 1


class Outer(Record):
    inner: Annotated[Inner, Field(alias="nested")]


def test_nested_records_round_trip_through_stored_keys():
    record = Outer(inner=Inner(max_views=3))
    assert record.model_dump_json() == '{"nested":{"views":3}}'
    assert Outer.model_validate_json(record.model_dump_json()) == record


@pytest.mark.parametrize("content", [{"nested": {}, "extra": 1}, {"nested": {"view_count": 3}}])
def test_unknown_key_is_rejected_at_any_depth(content):
    with pytest.raises(ValidationError, match="extra_forbidden"):
        Outer.model_validate(content)
