"""The published JSON Schemas."""

import jsonschema
import pytest
import yaml

from edge.config.loading import find_rig_file
from edge.outputs.json_schemas import build_schemas
from testing.assertions import read_directory_contents
from testing.commands import invoke_checked
from testing.docs import DOCS_DIRECTORY
from testing.rigs import create_detection_rig


@pytest.fixture(scope="module")
def rig_validator():
    return jsonschema.Draft202012Validator(build_schemas()["rig"])


def test_published_schemas_are_up_to_date(tmp_path):
    invoke_checked("edge.schemas", "--output", tmp_path)
    assert read_directory_contents(tmp_path) == read_directory_contents(DOCS_DIRECTORY / "schemas")


def test_rig_schema_accepts_the_bundled_rigs(rig_validator):
    paths = list(find_rig_file("terrace").parent.glob("*.yaml"))
    assert paths
    for path in paths:
        rig_validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("overrides", "is_valid"), [({}, True), ({"zones": [{"name": "till"}]}, False), ({"views": "two"}, False)]
)
def test_rig_schema_detects_invalid_values(rig_validator, overrides, is_valid):
    assert rig_validator.is_valid(create_detection_rig() | overrides) == is_valid
