"""How `classic` trains: the reference architecture, with its own initialisation and recipe."""

import numpy as np
import torch
from torch import Tensor, nn

from capsight.captioning.models.classic import (
    Architecture,
    ClassicConfig,
    ClassicModel,
    Network,
    pooled_backbone,
)
from capsight.captioning.search import SearchOptions
from capsight.captioning.vocabulary import END, START, Vocabulary
from capsight.datasets import Dataset
from capsight.datasets.encoded import EncodedSplit
from capsight.errors import CapsightError
from capsight.metrics.scores import Scorer
from capsight.runtime.hub import pin_of
from capsight.runtime.model_folder import ModelFolder
from capsight.training.captioners.classic.batching import Batching
from capsight.training.captioners.classic.topics import Topics, fit_topics
from capsight.training.run import VERSION
from capsight.training.task import Indices, Recipe, Validation
from capsight.vision.preprocessing import Preprocessing
from capsight.vision.resnet import RESNET50, pretrained_resnet

RECIPE = Recipe(epochs=4, learning_rate=3e-3, weight_decay=0.1, patience=4)
MIN_WORD_COUNT = 4
MOST_WORDS = 100
TOPIC_NOISE = 0.85
PADDING = -100  # What `cross_entropy` ignores.


def prepare(
    dataset: Dataset, backbone_name: str | None, run_version: int = VERSION
) -> tuple["ClassicTask", Recipe]:
    name, preprocessing = backbone_name or RESNET50, Preprocessing()
    records = dataset.split("train"), dataset.split("val")
    texts = [caption for record in records[0] for caption in record.captions]
    vocabulary = Vocabulary.from_captions(texts, MIN_WORD_COUNT)
    if not vocabulary.openers.any():
        raise CapsightError(
            f"{dataset.request.path}: no word occurs {MIN_WORD_COUNT} times in the training "
            "captions, so `classic` has no vocabulary. Add captions."
        )
    backbone = pooled_backbone(pretrained_resnet(name), preprocessing)
    backbone.key_version = run_version
    training, validation = (EncodedSplit.extract(split, backbone) for split in records)
    longest = min(MOST_WORDS, max(len(vocabulary.encode(text)) for text in texts))
    config = ClassicConfig(
        architecture=Architecture(),
        backbone=name,
        backbone_pin=pin_of(name),
        preprocessing=preprocessing,
        search=SearchOptions(beams=5, length_penalty=1.0, max_length=longest),
    )
    return ClassicTask(ClassicModel(config, vocabulary), training, validation, run_version), RECIPE


class CaptionLoss(nn.Module):
    def __init__(self, network: Network, mean_length: float) -> None:
        super().__init__()
        self.network, self.mean_length = network, mean_length

    def forward(self, topics: Tensor, tokens: Tensor) -> Tensor:
        """Topics [B, K], which stand for the first K outputs of `bn1`, and tokens [B, T]."""
        embed = self.network.encoder.embed
        photos = embed(nn.functional.pad(topics, (0, embed.in_features - topics.shape[1])))
        logits = self.network.decoder(photos, tokens.clamp(min=0))
        total = nn.functional.cross_entropy(
            logits.flatten(0, 1), tokens.flatten(), reduction="sum", label_smoothing=0.1
        )
        # Batches are sorted by length, so a batch's own mean would favour short captions.
        return total / (len(tokens) * self.mean_length)


class ClassicTask:
    def __init__(
        self,
        captioner: ClassicModel,
        training: EncodedSplit,
        validation: EncodedSplit,
        run_version: int,
    ) -> None:
        self.captioner, self.validation = captioner, validation
        self.digest = training.digest + validation.digest
        self.scorer = Scorer(validation.captions)
        encode = captioner.vocabulary.encode
        photos = [[encode(text)[:MOST_WORDS] for text in photo] for photo in training.captions]
        self.tokens = [[START, *caption, END] for photo in photos for caption in photo]
        self.photo_of = np.repeat(np.arange(len(photos)), [len(photo) for photo in photos])
        lengths = np.array([len(caption) for caption in self.tokens])
        self.batching = Batching.bounded(lengths) if run_version >= 3 else Batching.even(lengths)
        words = [[word for caption in photo for word in set(caption)] for photo in photos]
        self.topics = fit_topics(training.features, words, len(captioner.vocabulary))
        _initialise(
            captioner.network, self.topics, torch.tensor([t for c in self.tokens for t in c[1:]])
        )
        self.model = CaptionLoss(captioner.network, float(lengths.mean()))

    def batches(self, random: np.random.Generator) -> list[Indices]:
        return self.batching.batches(random)

    def inputs(self, indices: Indices) -> tuple[Tensor, ...]:
        topics = self.topics.for_training[self.photo_of[indices]]
        width, captions = self.batching.lengths[indices].max(), (self.tokens[i] for i in indices)
        tokens = torch.tensor([ids + [PADDING] * (width - len(ids)) for ids in captions])
        return topics + TOPIC_NOISE * torch.randn_like(topics), tokens

    def validate(self) -> Validation:
        scores = self.validation.greedy_scores(self.captioner.decoder(), self.scorer)
        return Validation(scores["cider"], scores)

    def save(self, folder: ModelFolder) -> None:
        self.captioner.save(folder)


@torch.no_grad()
def _initialise(network: Network, topics: Topics, tokens: Tensor) -> None:
    encoder, decoder = network.encoder, network.decoder
    count = len(topics.weight)
    for weight, fitted in ((encoder.fc1.weight, topics.weight), (encoder.fc1.bias, topics.bias)):
        weight.requires_grad_(False).zero_()[:count] = fitted
    encoder.bn1.requires_grad_(False)  # As new, it passes its input on.
    encoder.embed.weight.uniform_(-3 / count**0.5, 3 / count**0.5)
    decoder.word_embeddings.weight *= 0.3
    frequencies = tokens.bincount(minlength=decoder.vocab_size) + 1
    decoder.fc.bias.copy_((frequencies / frequencies.sum()).log())

    # The photo is seen at step 0 only, so half of the first layer starts as latches. Their input
    # gates open on a flag, component 0, which the photo's embedding has and no word has.
    encoder.embed.weight[0], encoder.embed.bias[0] = 0, 4
    decoder.word_embeddings.weight[:, 0] = 0
    latches = decoder.hidden_size // 2
    decoder.lstm.get_parameter("weight_ih_l0")[:latches, 0] = 2
    for layer in range(decoder.num_layers):
        opens, keeps, _, shows = decoder.lstm.get_parameter(f"bias_hh_l{layer}").chunk(4)
        keeps.fill_(1)
        if layer == 0:
            opens[:latches], keeps[:latches], shows[:latches] = -4, 5, 1
