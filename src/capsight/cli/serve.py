import ipaddress
import logging
import socket
from functools import cache
from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.errors import CapsightError
from capsight.io.extras import import_extra

log = logging.getLogger(__name__)


def serve(
    model: options.Captioner = None,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    classifier: Annotated[str | None, Option(help="A capsule model. Default: digits.")] = None,
    speed: options.Speed = "normal",
    api_key: Annotated[
        str | None, Option(envvar="CAPSIGHT_API_KEY", help="Clients must send it as a Bearer.")
    ] = None,
    max_upload: Annotated[int, Option(min=1, help="The largest request, in MB.")] = 50,
    max_queue: Annotated[int, Option(min=1, help="Requests held at once; more get 503.")] = 64,
) -> None:
    """Serve an HTTP API and a web page."""
    uvicorn, *_ = (
        import_extra(module, "serve", "The server")
        for module in ("uvicorn", "fastapi_offline", "python_multipart")
    )
    from capsight.capsules.classifier import load_capsules
    from capsight.captioning.loading import is_classifier, load_pipeline
    from capsight.web.app import build_app
    from capsight.web.guards import Limits

    with _listener(host, port) as listener:
        if model and not classifier and is_classifier(model):
            model, classifier = None, model
        address, port = listener.getsockname()[:2]
        limits = Limits(api_key, max_upload * 10**6, max_queue)
        if not (api_key or ipaddress.ip_address(address).is_loopback):
            log.warning("Anyone who can reach %s can use this server. Consider --api-key.", host)
        # The built-in classifier needs torch, so it waits until someone asks for it.
        capsules = cache(lambda: load_capsules(classifier))
        if classifier:
            capsules()
        app = build_app(load_pipeline(model, speed), capsules, limits)
        log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _listener(host: str, port: int) -> socket.socket:
    """Bound before the model loads, so that a port in use is told at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        message = f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        raise CapsightError(message) from error
