"""Preset `text`: a captioner in the style of some captions, with no photos at all."""

import logging
from collections import defaultdict

from capsight.captions.text.indexing import build_knowledge, hint_table
from capsight.captions.text.runtime import TextModel
from capsight.captions.text.task import TextTask
from capsight.captions.transformer import style
from capsight.captions.transformer.network import Network
from capsight.captions.transformer.warm_start import warm_start
from capsight.datasets import Request, find_source, recognise
from capsight.errors import CapsightError
from capsight.inference.vocabulary import Subwords
from capsight.io.text import read_list
from capsight.runtime.model_folder import BUILT_IN, ModelFolder
from capsight.training.task import Recipe

log = logging.getLogger(__name__)

RECIPE = Recipe(epochs=6, learning_rate=1e-3, weight_decay=0.05, patience=3)
FEWEST_SCENES, ENOUGH_SCENES = 10, 500


def is_plain_text(request: Request) -> bool:
    is_text = request.path.is_file() and request.path.suffix.lower() == ".txt"
    return is_text and find_source(request) is None


def prepare(request: Request) -> tuple[TextTask, Recipe]:
    scenes = _scenes(request)
    if len(scenes) < FEWEST_SCENES:
        raise CapsightError(
            f"{request.path} has {len(scenes)} different captions. Give at least {FEWEST_SCENES}, "
            "one a line; some hundreds work well."
        )
    if len(scenes) < ENOUGH_SCENES:
        log.warning("With %d captions, the model will know only their subjects.", len(scenes))
    source = TextModel.load(ModelFolder(BUILT_IN / "captioner"))
    texts = [text for scene in scenes for text in scene]
    vocabulary = Subwords.from_captions(texts, min_count=1)
    tokens = [[vocabulary.encode(text) for text in scene] for scene in scenes]
    known = source.knowledge
    knowledge = build_knowledge(
        scenes, tokens, vocabulary, known.keywords, known.index.keywords, known.space
    )
    hints = hint_table(tokens, vocabulary, knowledge)
    sizes = {"hinted_words": len(hints["hint_words"]) - 1}
    search = {"max_length": style.longest(tokens), "tidy": style.are_sentences(texts)}
    config = source.config.model_copy(
        update={
            "architecture": source.config.architecture.model_copy(update=sizes),
            "search": source.config.search.model_copy(update=search),
        }
    )
    network = Network(config.architecture, len(vocabulary))
    warm_start(network, vocabulary, source.network, source.vocabulary)
    network.load_state_dict(hints, strict=False)
    return TextTask(TextModel(config, network, vocabulary, knowledge), tokens), RECIPE


def _scenes(request: Request) -> list[list[str]]:
    """A line of a text file is a scene. In any other data set, a photo's captions are."""
    if is_plain_text(request):
        return [[line] for line in dict.fromkeys(read_list(request.path))]
    captions = defaultdict(list)
    for entry in recognise(request).entries:
        if entry.caption.strip() and entry.split in (None, "train"):
            captions[entry.photo].append(entry.caption)
    return list(captions.values())
