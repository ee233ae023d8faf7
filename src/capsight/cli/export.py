import logging

from capsight.cli import options

log = logging.getLogger(__name__)


def export(out: options.Out, model: options.Model = None, int8: options.Int8 = False) -> None:
    """Make a folder that runs a captioner with ONNX Runtime alone. Default: the quick one."""
    from capsight.captioning.loading import load_torch_model
    from capsight.captioning.models.export import export_captioner
    from capsight.runtime.model_folder import ModelFolder

    folder = ModelFolder(out)
    folder.require_vacant_for_graphs()
    export_captioner(load_torch_model(model), folder, int8)
    log.info("Exported to %s", out)
