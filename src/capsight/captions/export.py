"""`capsight export`: a captioner as a folder that runs with ONNX Runtime alone."""

import torch

from capsight.captions.loading import load_model
from capsight.captions.stepping import SteppingModule
from capsight.captions.text.runtime import TextModel
from capsight.graphs import graph_of, serialised
from capsight.inference.exported import DirectExport, GroundedExport
from capsight.inference.sessions import ENCODER, START, STEP
from capsight.inference.vocabulary import Subwords
from capsight.runtime.model_folder import VOCABULARY, ModelFolder
from capsight.vision.export import encoder_graph


def export_captioner(
    source: ModelFolder, out: ModelFolder, int8: bool, merge_tokens: bool = False
) -> None:
    model = load_model(source)
    backbone = model.backbone(exact=True)
    settings = {"int8": int8, **model.config.model_dump(include={"preprocessing", "search"})}
    files: dict[str, str | bytes] = {VOCABULARY: model.vocabulary.to_json()}
    config: DirectExport | GroundedExport
    if isinstance(model, TextModel):
        config = GroundedExport(**settings, grounding=model.config.grounding)
        arrays, files = model.knowledge.arrays(), files | model.knowledge.companions()
        inputs = {"gist": torch.ones(1, model.config.architecture.gist_width)}
    else:
        subwords = isinstance(model.vocabulary, Subwords)
        config = DirectExport(**settings, confidence=model.config.confidence, subwords=subwords)
        precedents = model.writer().precedents
        arrays = precedents.arrays() if precedents else {}
        inputs = {"features": torch.ones(1, *backbone.shape)}
    files |= _decoder_graphs(model.network.cpu(), inputs, int8)
    files[ENCODER] = encoder_graph(backbone, int8, merge_tokens)
    out.save(config, arrays, files)


@torch.no_grad()
def _decoder_graphs(
    network: SteppingModule, inputs: dict[str, torch.Tensor], int8: bool
) -> dict[str, bytes]:
    state, *photo = network.start(*inputs.values())
    photos = dict(zip(("memory", "hints"), photo, strict=False))
    start = graph_of(network, network.start, inputs, ["state", *photos])
    tokens, first = torch.zeros(5, dtype=torch.int64), state.repeat_interleave(5, 0)
    state = network.step(tokens, network.step(tokens, first, *photo)[1], *photo)[1]
    growing = [axis for axis, size in enumerate(first.shape) if size != state.shape[axis]]
    step = graph_of(
        network,
        network.step,
        {"tokens": tokens, "state": state, **photos},
        ["log_probabilities", "next_state"],
        free_axes={"tokens": [0], "state": [0, *growing]},
    )
    return {START: serialised(start, int8, products=False), STEP: serialised(step, int8)}
