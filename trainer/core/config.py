"""Training hyperparameters common to both tasks, and the parsing of configs that a manifest stores."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from edge.errors import FewviewError
from edge.utils.records import Record

RecordT = TypeVar("RecordT", bound=Record)


class TrainConfig(Record):
    """Hyperparameters of the main training loop. A manifest stores them under `training`."""

    seed: int = 0
    pretrained: bool = True
    steps: int = 1300
    learning_rate: float = 2e-3
    # The learning rate of pretrained parameters, relative to `learning_rate`.
    pretrained_lr_ratio: Annotated[float, Field(alias="pretrained_rate_share")] = 0.4
    weight_decay: float = 0.02
    augmentation: float = 0.6  # strength; 0 disables it


def parse_manifest_section(record_type: type[RecordT], values: Mapping[str, Any], section_name: str) -> RecordT:
    """Validate `values`, the manifest's `architecture` or `training` section, as a `record_type`."""
    try:
        return record_type.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, (section_name, *first_error["loc"])))
        raise FewviewError(
            f"The model's manifest has an invalid key {key_path!r}: {first_error['msg']}. "
            "Copy the model directory again, or retrain."
        ) from None
