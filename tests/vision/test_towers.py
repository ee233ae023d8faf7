import numpy as np
import pytest
import torch
import transformers
from support import sample_photo

from capsight.errors import CapsightError
from capsight.vision.patches import patch_backbone
from capsight.vision.siglip import SIGLIP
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
