import pytest

from edge.config.loading import load_rig
from edge.enums import SelectionScheme
from edge.errors import FewviewError
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory
from trainer.detection.task import DetectionTask
from trainer.options import TrainOptions

MANIFEST = ModelDirectory.open(BUNDLED_MODEL_DIRECTORY).manifest


def create_task(manifest_overrides, **options):
    init_model = ModelDirectory(BUNDLED_MODEL_DIRECTORY, MANIFEST.model_copy(update=manifest_overrides))
    return DetectionTask(load_rig("wildtrack.yaml"), TrainOptions([], **options), init_model)


@pytest.mark.parametrize("selector_only", [False, True])
@pytest.mark.parametrize(
    ("requested", "expected"), [(None, SelectionScheme.PER_FRAME), (SelectionScheme.VIDEO, SelectionScheme.VIDEO)]
)
def test_scheme_of_initial_model_is_kept_unless_overridden(selector_only, requested, expected):
    overrides = {"scheme": SelectionScheme.PER_FRAME, "training": MANIFEST.training | {"scheme": "per-frame"}}
    assert create_task(overrides, selector_only=selector_only, scheme=requested).config.scheme is expected


@pytest.mark.parametrize("section", ["architecture", "training"])
def test_unknown_config_key_of_initial_model_is_rejected(section):
    with pytest.raises(FewviewError, match=rf"invalid key '{section}\.dropout'"):
        create_task({section: getattr(MANIFEST, section) | {"dropout": 0.5}})
