import logging

from capsight.cli import options

log = logging.getLogger(__name__)


def export(out: options.Out, model: options.Model = None, int8: options.Int8 = False) -> None:
    """Make a folder that runs a classifier with ONNX Runtime alone."""
    from capsight.capsules.export import export_classifier
    from capsight.runtime.model_folder import DIGITS, ModelFolder

    folder = ModelFolder(out)
    folder.require_vacant_for_graphs()
    export_classifier(ModelFolder.locate(model or DIGITS), folder, int8)
    log.info("Exported to %s", out)
