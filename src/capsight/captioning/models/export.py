"""`capsight export`: a captioner as a folder that runs with ONNX Runtime alone."""

import numpy as np
import torch

from capsight.captioning.models.base import SteppingModule, TorchModel
from capsight.runtime.model_folder import ModelFolder
from capsight.runtime.sessions import ENCODER, START, STEP
from capsight.runtime.torch_export import graph_of, serialised
from capsight.vision.export import encoder_graph


def export_captioner(model: TorchModel, out: ModelFolder, int8: bool) -> None:
    backbone, decoder = model.backbone(exact=True), model.decoder()
    example = torch.tensor(decoder.inputs(np.ones((1, *backbone.shape), np.float16)))
    graphs = _decoder_graphs(model.network.cpu(), {decoder.INPUT: example}, int8)
    graphs[ENCODER] = encoder_graph(backbone, int8)
    out.save(decoder.export_config(int8), decoder.arrays(), decoder.companions() | graphs)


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
