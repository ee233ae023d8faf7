import numpy as np
import pytest
import torch
import transformers
from support import SUBJECTS, sample_photo

from capsight.errors import CapsightError
from capsight.vision.lean import FAST_MERGES, LeanTower
from capsight.vision.patches import patch_backbone
from capsight.vision.quantised import FEWEST_PHOTOS, quickest
from capsight.vision.siglip import SIGLIP, ImageTower, Sizes, load_tower
from capsight.vision.texts import embed_texts


@torch.no_grad()
def test_siglip_equals_the_transformers_one(monkeypatch):
    monkeypatch.setenv("CAPSIGHT_PRECISION", "float32")
    backbone, theirs = patch_backbone(SIGLIP, 14), transformers.AutoModel.from_pretrained(SIGLIP)
    pixels = backbone.preprocessing.pixels(sample_photo())[None]
    seen = theirs.vision_model(torch.from_numpy(backbone.preprocessing.normalise(pixels)))
    expected = torch.cat([seen.pooler_output[:, None], seen.last_hidden_state], dim=1)
    np.testing.assert_allclose(backbone(pixels), expected, atol=0.01, rtol=0.01)
    read = theirs.text_model(torch.tensor([[262, 266, 1571, 2462] + [1] * 60])).pooler_output
    np.testing.assert_allclose(embed_texts(["A dog, runs."]), read / read.norm(), atol=1e-3)


def test_a_model_that_sees_nothing_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(CapsightError, match="no patch features"):
        patch_backbone(str(tmp_path), 2)


@torch.no_grad()
def test_the_lean_tower_equals_its_plain_twin_and_merging_stays_close():
    tower = load_tower(ImageTower, SIGLIP, Sizes(), torch.float32)
    image = torch.tensor(np.asarray(sample_photo(size=(224, 224))) / 127.5 - 1).float()
    images = image.permute(2, 0, 1)[None]
    plain = tower(images)
    torch.testing.assert_close(LeanTower(tower, {})(images), plain, atol=0.01, rtol=0.001)
    merged = LeanTower(tower, FAST_MERGES)(images)
    assert merged.last_hidden_state.shape[1] == 76
    assert torch.cosine_similarity(merged.pooler_output, plain.pooler_output) > 0.95


def test_many_photos_on_a_float32_cpu_get_close_features_under_another_key(monkeypatch):
    monkeypatch.setenv("CAPSIGHT_DEVICE", "cpu")
    monkeypatch.setenv("CAPSIGHT_PRECISION", "float32")
    backbone = patch_backbone(SIGLIP, 7)
    assert quickest(backbone, FEWEST_PHOTOS - 1) is backbone
    twin = quickest(backbone, FEWEST_PHOTOS)
    assert twin.fingerprint != backbone.fingerprint
    pixels = np.stack([backbone.preprocessing.pixels(sample_photo(s)) for s in SUBJECTS])
    exact, close = (torch.tensor(encoder(pixels)).float() for encoder in (backbone, twin))
    assert torch.cosine_similarity(exact, close, dim=2).mean(1).min() > 0.95
