"""Checks on a request as a whole, and on each image in it."""

import logging

from grpc import StatusCode

from fairset.serve import limits
from fairset.v1 import fairset_pb2 as pb

logger = logging.getLogger("ray.serve")
OUR_FAULT = "The service failed on this. Its log has the cause."


class Refusal(Exception):
    """A failure whose message is meant for the caller."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message


def invalid(field: str, cause: str) -> Refusal:
    return Refusal(StatusCode.INVALID_ARGUMENT, f"{field}: {cause}.")


def shown(text: str) -> str:
    """A caller's text, short enough for a status message."""
    return repr(text[:80])


def item_error(position: int, error: Exception) -> pb.ItemError:
    if isinstance(error, Refusal):
        return pb.ItemError(code=error.code.name, message=f"images[{position}].{error.message}")
    logger.error("An image could not be processed.", exc_info=error)
    return pb.ItemError(code=StatusCode.UNKNOWN.name, message=f"images[{position}]: {OUR_FAULT}")


def require_count(field: str, count: int, limit: int) -> None:
    if not 1 <= count <= limit:
        raise invalid(field, f"expected 1 to {limit}, got {count}")


def require_short(field: str, text: str) -> None:
    if len(text) > limits.TEXT_CHARACTERS:
        raise invalid(field, f"expected at most {limits.TEXT_CHARACTERS} characters, got {len(text)}")


def check_scoring(request: pb.ScoreImagesRequest) -> None:
    require_count("images", len(request.images), limits.IMAGES_PER_REQUEST)
    if request.mode not in (request.MODE_UNSPECIFIED, request.MODE_PROPOSE):
        raise invalid("mode", f"{request.mode} is no mode that this service knows")


def check_duplicates(request: pb.CheckDuplicatesRequest) -> None:
    require_count("images", len(request.images), limits.IMAGES_PER_REQUEST)
    require_short("retry_key", request.retry_key)


def check_removal(request: pb.RemoveImagesRequest) -> None:
    require_count("ids", len(request.ids), limits.IDS_PER_REQUEST)


def check_generation(request: pb.GenerateBatchRequest) -> None:
    require_count("count", request.count, limits.GENERATED_PER_CALL)
    require_short("prompt", request.prompt)
    if request.seed >= limits.SEEDS:
        raise invalid("seed", f"expected less than {limits.SEEDS}, got {request.seed}")
