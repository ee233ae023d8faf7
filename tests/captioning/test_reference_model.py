import copy
import os
import pickle
import sys
import types

import numpy as np
import pytest
import torch
from support import capsight, sample_photo

import capsight as package
from capsight import DecoderRNN, EncoderCNN, clean_sentence
from capsight.vision.preprocessing import Preprocessing
from capsight.vision.resnet import folded

WORDS = ["<start>", "<end>", "<unk>", "a", "dog", "cat", "runs", "sits"]


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return EncoderCNN(16)


def test_encoder_has_the_reference_keys(encoder):
    shapes = {key: tuple(value.shape) for key, value in encoder.state_dict().items()}
    assert shapes["resnet.0.weight"] == (64, 3, 7, 7)
    assert shapes["resnet.7.0.downsample.1.running_var"] == (2048,)
    assert shapes["fc1.weight"] == (1024, 2048)
    assert shapes["embed.weight"] == (16, 1024)
    assert sum(weight.numel() for weight in encoder.resnet.parameters()) == 23_508_032
    trained = {key.split(".")[0] for key, w in encoder.named_parameters() if w.requires_grad}
    assert trained == {"fc1", "bn1", "embed"}


def test_training_leaves_the_resnet_statistics_alone(encoder):
    trained = copy.deepcopy(encoder).train()
    assert trained(torch.randn(2, 3, 64, 64)).shape == (2, 16)
    torch.testing.assert_close(trained.resnet.state_dict(), encoder.resnet.state_dict())


def test_the_folded_resnet_equals_the_plain_one(encoder):
    images = torch.randn(2, 3, 64, 64)
    fast = folded(encoder.resnet)(images)
    torch.testing.assert_close(fast, encoder.resnet(images), atol=1e-3, rtol=1e-3)


def test_decoder_takes_any_batch_and_samples_what_forward_predicts():
    decoder = DecoderRNN(8, 12, len(WORDS), batch_size=64).eval()
    assert decoder.hidden[0].shape == (2, 64, 12)
    features = torch.randn(1, 8)
    ids = decoder.sample(features[:, None], max_len=7)
    assert decoder(features, torch.tensor([ids])).argmax(-1).tolist() == [ids]
    assert copy.deepcopy(decoder).hidden[1].shape == (2, 1, 12)


def test_clean_sentence():
    word_of = dict(enumerate(WORDS))
    assert clean_sentence([0, 3, 4, 1, 5], word_of) == "a dog"
    assert clean_sentence(torch.tensor([0, 5]), types.SimpleNamespace(idx2word=word_of)) == "cat"


def pickled_vocabulary(words, protocol):
    module = types.ModuleType("vocabulary")
    module.Vocabulary = type("Vocabulary", (), {"__module__": "vocabulary"})
    vocabulary = module.Vocabulary()
    vocabulary.idx2word, vocabulary.idx = dict(enumerate(words)), len(words)
    vocabulary.word2idx = {word: index for index, word in enumerate(words)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "vocabulary", module)
        return pickle.dumps(vocabulary, protocol)


@pytest.fixture
def checkpoints(encoder, tmp_path):
    torch.manual_seed(1)
    decoder = DecoderRNN(16, 12, len(WORDS), 1).eval()
    for weight in decoder.parameters():
        weight.data *= 4
    decoder.fc.bias.data[:3] = -50
    files = [tmp_path / name for name in ("encoder-3.pkl", "decoder-3.pkl", "vocab.pkl")]
    torch.save(encoder.state_dict(), files[0], _use_new_zipfile_serialization=False)
    torch.save(decoder.state_dict(), files[1])
    files[2].write_bytes(pickled_vocabulary(WORDS, 3))
    return decoder, files


@pytest.mark.parametrize("protocol", [0, 4])
def test_an_import_writes_what_the_checkpoints_write(
    encoder, checkpoints, tmp_path, protocol, monkeypatch
):
    monkeypatch.setenv("CAPSIGHT_PRECISION", "float32")
    decoder, files = checkpoints
    files[2].write_bytes(pickled_vocabulary(WORDS, protocol))
    capsight("import", *files, "--out", tmp_path / "model").ok()

    photo = sample_photo(size=(384, 256))
    pixels = np.asarray(photo.crop((80, 16, 304, 240)))[None]
    features = encoder.eval()(torch.from_numpy(Preprocessing().normalise(pixels)))
    _, state = decoder.lstm(features[:, None])
    ids = decoder.sample(decoder.word_embeddings(torch.tensor([[0]])), state, max_len=30)
    [result] = package.load(tmp_path / "model").caption([photo], beams=1)
    assert result.caption.lower() == clean_sentence(ids, dict(enumerate(WORDS))) + "."


@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_import_runs_no_code(checkpoints, tmp_path, place):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    _, files = checkpoints
    files[place].write_bytes(pickle.dumps(MakesAFolder(), 2))
    capsight("import", *files, "--out", tmp_path / "model").refused(files[place])
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "model").exists()


def test_files_that_do_not_belong_together_are_refused(checkpoints, tmp_path):
    _, (encoder, decoder, vocab) = checkpoints
    out = ["--out", tmp_path / "model"]
    capsight("import", decoder, encoder, vocab, *out).refused("not an encoder")
    vocab.write_bytes(pickled_vocabulary(WORDS[:-1], 3))
    capsight("import", encoder, decoder, vocab, *out).refused("7 words", "trained with 8")
