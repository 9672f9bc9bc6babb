"""The base class of data that fewview stores as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable record whose stored keys are independent of its attribute names.

    Declare a stored key that differs from the attribute name as an alias:

        max_views: Annotated[int, Field(alias="views")]

    Validation accepts either name, and serialization writes the alias. An unknown key is an error; otherwise a renamed
    field would silently take its default value when an existing file is loaded.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, validate_by_alias=True, serialize_by_alias=True
    )
