"""Serves the review app on loopback, and keeps the run's report up with the decisions."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import uvicorn

from fairset.errors import InputError
from fairset.review.session import Review
from fairset.web.review_app import review_app

HOST = "127.0.0.1"
# The report is brought up to date when the raters pause for this long, so that no one waits for it.
PAUSE_SECONDS = 3


class ReviewServer:
    """Listens from the start, so its link works as soon as it is known. `record` is called when the raters pause."""

    def __init__(self, review: Review, port: int, record: Callable[[Review], object]) -> None:
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            raise InputError(f"Port {port} can't be used: {error.strerror}. Choose another with --port.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer's body waits 40 ms.
        self._review, self._stopped = review, threading.Event()
        self._keeper = threading.Thread(target=self._keep_up, args=[record], daemon=True)
        token, self.notice = secrets.token_urlsafe(24), review.notice()
        self.link = f"http://{HOST}:{self._socket.getsockname()[1]}/{token}/"
        app = review_app(review, self.notice, token)
        quiet: dict[str, Any] = {"log_level": "warning", "lifespan": "off", "ws": "none", "proxy_headers": False}
        self._server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", timeout_graceful_shutdown=2, **quiet))

    def run(self) -> None:
        """Until it is interrupted or stopped."""
        with suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _keep_up(self, record: Callable[[Review], object]) -> None:
        store, published, recorded = self._review.store, 0, 0
        while not self._stopped.wait(PAUSE_SECONDS):
            try:
                with self._review.lock:
                    version, snapshot = store.version, store.snapshot() if store.version != published else None
                if version != published:
                    store.publish(snapshot)
                    published = version
                elif version != recorded:
                    record(self._review)
                    recorded = version
            except Exception as error:  # Such as a store that is out of reach for a while. The next turn tries again.
                logging.getLogger(__name__).warning("The run's folder could not be brought up to date: %s", error)

    def __enter__(self) -> Self:
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._keeper.join()
        self._socket.close()
        store = self._review.store
        if store.version:
            store.publish(store.snapshot())
        store.close()
