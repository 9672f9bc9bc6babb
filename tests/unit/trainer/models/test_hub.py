import pytest
import timm
import torch
from huggingface_hub import constants, file_download
from safetensors.torch import save_file

from trainer.models.backbone import create_timm_model
from trainer.models.hub import load_from_cache_or_hub

COMMIT_HASH = "0" * 40


@pytest.fixture(autouse=True)
def _online_with_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))

    def fail_unless_offline(*_, get_metadata=file_download.get_hf_file_metadata, **options):
        if not constants.is_offline_mode():
            pytest.fail("a request was attempted")
        return get_metadata(*_, **options)

    monkeypatch.setattr(file_download, "get_hf_file_metadata", fail_unless_offline)


def test_cached_backbone_loads_without_a_request(tmp_path):
    repository_id = timm.get_pretrained_cfg("test_resnet").hf_hub_id
    repository = tmp_path / f"models--{repository_id.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT_HASH)
    (repository / "snapshots" / COMMIT_HASH).mkdir(parents=True)
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, repository / "snapshots" / COMMIT_HASH / "model.safetensors")

    torch.testing.assert_close(create_timm_model("test_resnet", pretrained=True).state_dict(), weights)
    assert not constants.is_offline_mode()


def test_uncached_backbone_is_requested():
    with pytest.raises(pytest.fail.Exception, match="a request was attempted"):
        create_timm_model("test_resnet", pretrained=True)


def test_download_does_not_change_the_random_sequence():
    samples = []

    def load_model():
        samples.append(torch.rand(1).item())
        if constants.is_offline_mode():
            raise FileNotFoundError

    load_from_cache_or_hub(load_model)
    assert samples == [samples[0]] * 2
