"""Runs the service under uvicorn."""

import os
import signal
import sys
from tempfile import TemporaryDirectory

import uvicorn

from preceptor_service.storage.standalone import create_database


def serve(host: str, port: int, workers: int) -> None:
    """Run the service until it is interrupted or terminated."""
    create_database()  # migrate once, before any worker starts
    # uvicorn raises the signal again once it has drained; leaving by exception lets the folder be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with TemporaryDirectory(prefix="preceptor-metrics-") as folder:
        # prometheus_client reads this when first imported, and adds up the workers' files in it.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        uvicorn.run(
            "preceptor_service.main:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            lifespan="on",
            http="preceptor_service.web.shortcut:DecideShortcut",
            ws="none",
            # Addresses and query strings are personal data, and nothing here depends on a client's address.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=20,
        )
