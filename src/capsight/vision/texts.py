"""Texts as SigLIP embeddings, through the cache."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer

from capsight.progress import progress_bar
from capsight.runtime.devices import compute_dtype, default_device
from capsight.runtime.hub import fetch_repository
from capsight.vision.backbone import fingerprint
from capsight.vision.siglip import TextTower, load_tower
from capsight.vision.siglip_config import SIGLIP, read_towers
from capsight.vision.store import RowStore

TOKENIZER = "tokenizer.json"
BATCH = 16


def embed_words(words: Sequence[str], name: str = SIGLIP) -> NDArray[np.float32]:
    return embed_texts([f"a photo of {word}" for word in words], name)


def embed_texts(texts: Sequence[str], name: str = SIGLIP) -> NDArray[np.float32]:
    """[N, D], each of length 1. What passes SigLIP's 64 tokens is cut off."""
    folder, device = fetch_repository(name, [TOKENIZER]), default_device()
    sizes = read_towers(name).text_config
    tower = load_tower(TextTower, name, sizes, compute_dtype(device)).to(device)
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.enable_truncation(tower.length)
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id("</s>"), length=tower.length)

    store = RowStore(fingerprint(tower, sizes.model_dump_json()), (sizes.hidden_size,))
    ids = np.array([tokenizer.encode(text.lower()).ids for text in texts], np.int32)
    keys, known = [hashlib.sha256(row.tobytes()).digest() for row in ids], store.index()
    missing = list({key: place for place, key in enumerate(keys) if key not in known}.items())
    with progress_bar("Texts", len(missing), "text") as bar, torch.inference_mode():
        for start in range(0, len(missing), BATCH):
            batch = dict(missing[start : start + BATCH])
            embedded = tower(torch.tensor(ids[list(batch.values())], device=device))
            store.append(list(batch), embedded.half().cpu().numpy())
            bar.update(len(batch))
    known = store.index()
    rows = store.read(np.array([known[key] for key in keys])).astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
