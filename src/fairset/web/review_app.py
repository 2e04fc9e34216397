"""The review app's HTTP interface. All of it lies under a secret path, and no image is asked for by its name."""

import io
import secrets
import sqlite3
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from pydantic import AfterValidator, BaseModel, StringConstraints
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairset.data.images import UnreadableImage
from fairset.errors import InputError
from fairset.review.flow import SHOWN, Flow
from fairset.review.session import Review
from fairset.review.turing import TuringTest

MAX_REQUEST_BYTES = 1 << 20
# Up to here a picture goes without loss, because it is shown enlarged.
LOSSLESS_PIXELS = 640 * 640
HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"),
    (b"cache-control", b"no-store"),  # Originals must not stay behind in a browser's cache.
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]
Rater = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=60),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]


class Step(BaseModel):
    """What a rater does, if anything, and where in the queue to go from there."""

    rater: Rater
    filters: dict[str, str] = {}
    at: int = 0
    move: Literal["open", "next", "previous", "here"] = "open"
    answer: str | None = None
    detail: Any = None
    undo: bool = False


class Guard:
    """The token is in the path, because a cookie would go to every other server on this host too."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        app, headers = self._app, dict(scope["headers"])
        if not secrets.compare_digest(scope["path"].removeprefix("/").partition("/")[0].encode(), self._token.encode()):
            app = PlainTextResponse("Use the link that `fairset review` printed.", 403)
        elif b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > MAX_REQUEST_BYTES:
            app = PlainTextResponse(f"A request must state its length, of {MAX_REQUEST_BYTES:,} bytes at most.", 413)
        await app({**scope, "root_path": f"/{self._token}"}, receive, send_guarded)


def _encoded(image: Image.Image) -> Response:
    format, buffer = "BMP" if image.width * image.height <= LOSSLESS_PIXELS else "JPEG", io.BytesIO()
    image.info.clear()
    image.save(buffer, format, quality=92, subsampling=0)
    return Response(buffer.getvalue(), media_type=f"image/{format.lower()}")


def review_app(review: Review, notice: str | None, token: str) -> ASGIApp:
    app = FastAPI(openapi_url=None)

    def flow_named(name: str) -> Flow | TuringTest:
        if name not in review.flows:
            raise HTTPException(404, "This run has no such queue.")
        return review.flows[name]

    @app.exception_handler(InputError)
    def refused(_: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error)}, 400)

    @app.exception_handler(sqlite3.Error)
    def not_stored(_: Request, error: sqlite3.Error) -> Response:
        return JSONResponse({"detail": f"The decision was not saved: {error}."}, 503)

    @app.get("/api/run")
    def about() -> Response:
        flows = [{"name": flow.name, "title": flow.title} | flow.about() for flow in review.flows.values()]
        run = {"name": review.run.path.name, "command": review.command, "notice": notice}
        return JSONResponse(run | {"flows": flows, "shown": SHOWN})

    @app.post("/api/flows/{name}")
    def step(name: str, step: Step) -> Response:
        flow, at, move = flow_named(name), step.at, step.move
        with review.lock:
            if step.answer:
                flow.decide(at, step.rater, step.answer, step.detail)
                at += 1
            elif step.undo:
                if not isinstance(flow, Flow) or (undone := flow.undo(step.rater)) is None:
                    raise InputError("You have no decision here to undo.")
                at, move = undone, "here"
            return JSONResponse(flow.window(step.rater, step.filters, at, move))

    @app.get("/api/results")
    def results() -> Response:
        with review.lock:
            return JSONResponse(list(review.results().values()))

    @app.get("/pictures/{name}/{position}/{picture}")
    def picture(name: str, position: int, picture: str) -> Response:
        flow = flow_named(name)
        try:
            if isinstance(flow, TuringTest):
                return Response(flow.file(position, picture), media_type="image/bmp")
            if not 0 <= position < len(flow.keys) or picture not in flow.picture_names(position):
                raise KeyError(picture)
            return _encoded(flow.picture(position, picture))
        except LookupError:
            raise HTTPException(404, "This run has no such picture.") from None
        except UnreadableImage as error:
            raise HTTPException(404, f"The image can't be shown: {error}.") from None

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return Guard(app, token)
