"""Serve Prometheus metrics for every primary."""

import argparse
import threading

from cguard import Guard
from cguard.cli.text import CommandError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bind", default="127.0.0.1", metavar="ADDRESS", help="to listen on (127.0.0.1)")
    parser.add_argument("--port", type=int, default=9380, help="to listen on (9380); 0 takes a free one")
    parser.add_argument(
        "--filter",
        action="append",
        default=[],
        metavar="KEY",
        help="also report on this filter; may be repeated",
    )
    parser.set_defaults(run=run)


def run(guard: Guard, options: argparse.Namespace) -> None:
    try:
        from prometheus_client import CollectorRegistry, start_http_server

        from cguard.cli.metrics import Metrics
    except ModuleNotFoundError as error:
        raise CommandError("the exporter needs one more package: pip install prometheus-client") from error
    if not 0 <= options.port <= 65535:
        raise CommandError(f"--port must be from 0 to 65535, not {options.port}")
    registry = CollectorRegistry()
    registry.register(Metrics(guard, options.filter))
    try:
        server, _ = start_http_server(options.port, options.bind, registry)
    except OSError as error:
        raise CommandError(f"cannot listen on {options.bind}:{options.port}: {error.strerror}") from error
    print(f"Serving http://{options.bind}:{server.server_port}/metrics", flush=True)
    threading.Event().wait()
