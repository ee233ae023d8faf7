import torch
import transformers

from capsight.runtime.hub import CONFIG, WEIGHTS, fetch_repository
from capsight.vision.embeddings import unit
from capsight.vision.sentence_encoder import MINILM, SentenceEncoder


@torch.no_grad()
def test_it_is_close_to_the_plain_one():
    encode, folder = SentenceEncoder(), fetch_repository(MINILM, [CONFIG, WEIGHTS])
    plain = transformers.BertModel.from_pretrained(folder)
    for text in ("猫", "两个孩子在船上钓鱼。", "very " * 600):
        ids = torch.tensor([encode._tokenizer.encode(text).ids])
        assert encode(text) @ unit(plain(ids).last_hidden_state[0].mean(0).numpy()) > 0.99
