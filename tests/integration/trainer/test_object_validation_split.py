"""The validation split of an object dataset."""

from edge.config.loading import load_classification_rig
from trainer.classification.dataset import TrainValidationSplit


def test_validation_split_is_stratified_and_disjoint_from_training(public_data):
    split = TrainValidationSplit.load(load_classification_rig("modelnet12.yaml"), [public_data / "eth80"])
    assert sorted(sample.label for sample in split.validation) == split.classes[:-1]
    assert len(split.training) == 32
    assert len({sample.name for sample in split.training + split.validation}) == 40
