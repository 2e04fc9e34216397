"""Answers CheckDuplicates and RemoveImages from stored indexes."""

import sqlite3
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from grpc import StatusCode

from fairset.data import storage
from fairset.duplicates.index import DATABASE, DuplicateIndex, Match, Offer
from fairset.duplicates.store import Glimpse
from fairset.errors import InputError
from fairset.serve.catalogue import Collection
from fairset.serve.checks import Refusal, invalid, item_error, logger, require_short, shown
from fairset.serve.pictures import glimpse_of
from fairset.v1 import fairset_pb2 as pb


def open_index(collection: Collection) -> DuplicateIndex:
    """With its encoder and its vectors loaded, so that the first caller does not wait for them."""
    folder = storage.local(collection.folder)
    if not (folder / DATABASE).is_file():  # A new, empty index here would call every copy new.
        raise InputError(f"{folder} holds no index on this node. All nodes must share that folder.")
    index = DuplicateIndex(folder, read_only=not collection.writable)
    index.matches(index.probes([Glimpse("", (8, 8), np.zeros((8, 8, 3), np.uint8))]))
    return index


def _report(result: pb.DuplicateCheck, matches: list[Match]) -> None:
    result.is_new = not any(match.flagged for match in matches)
    result.matches.extend(pb.Match(**asdict(match)) for match in matches)


def _storage_failure(error: sqlite3.OperationalError) -> Refusal:
    logger.error("A collection's file failed.", exc_info=error)
    return Refusal(StatusCode.UNAVAILABLE, f"The collection's storage failed: {error}.")


class Collections:
    """Use it from the thread that made it."""

    def __init__(self, collections: dict[str, Collection]) -> None:
        self.collections = collections
        self.indexes = {name: open_index(collection) for name, collection in collections.items()}

    def describe(self) -> list[pb.Collection]:
        return [
            pb.Collection(name=name, images=len(index), writable=self.collections[name].writable, encoder=index.encoder)
            for name, index in self.indexes.items()
        ]

    def _index(self, name: str, to_change: bool) -> DuplicateIndex:
        if name not in self.indexes:
            raise invalid("collection", f"expected one of {', '.join(self.indexes)}; got {shown(name)}")
        if to_change and not self.collections[name].writable:
            cause = f"collection: {name} is read-only. Serve it with --writable to change it."
            raise Refusal(StatusCode.FAILED_PRECONDITION, cause)
        return self.indexes[name]

    def remove(self, request: pb.RemoveImagesRequest) -> pb.RemoveImagesResponse | Refusal:
        try:
            return pb.RemoveImagesResponse(removed_ids=self._index(request.collection, True).remove_all(request.ids))
        except Refusal as refusal:
            return refusal
        except sqlite3.OperationalError as error:
            return _storage_failure(error)

    def check(self, requests: Sequence[pb.CheckDuplicatesRequest]) -> list[pb.CheckDuplicatesResponse | Refusal]:
        """Requests that ask the same of one collection share a pass through the encoder, and a commit."""
        groups: dict[tuple[str, bool], list[int]] = {}
        for number, request in enumerate(requests):
            groups.setdefault((request.collection, request.add_if_new), []).append(number)
        answers: dict[int, pb.CheckDuplicatesResponse | Refusal] = {}
        for (name, add), numbers in groups.items():
            try:
                responses = self._check(self._index(name, add), [requests[number] for number in numbers], add)
                answers.update(zip(numbers, responses, strict=True))
            except Refusal as refusal:
                answers.update(dict.fromkeys(numbers, refusal))
            except sqlite3.OperationalError as error:
                answers.update(dict.fromkeys(numbers, _storage_failure(error)))
        return [answers[number] for number in range(len(requests))]

    def _check(
        self, index: DuplicateIndex, requests: list[pb.CheckDuplicatesRequest], add: bool
    ) -> list[pb.CheckDuplicatesResponse]:
        responses = [pb.CheckDuplicatesResponse() for _ in requests]
        glimpses, readable = [], []
        for request, response in zip(requests, responses, strict=True):
            for position, image in enumerate(request.images):
                result = response.results.add(id=image.id)
                try:
                    require_short("id", image.id)
                    require_short("split", image.split)
                    glimpses.append(glimpse_of(image.content))
                except Exception as error:
                    result.error.CopyFrom(item_error(position, error))
                    continue
                result.id = image.id or glimpses[-1].digest
                readable.append((request, position, result))
        probes = index.probes(glimpses)
        if not add:
            for (_, _, result), matches in zip(readable, index.matches(probes), strict=True):
                _report(result, matches)
            return responses

        offers = []
        for probe, (request, position, result) in zip(probes, readable, strict=True):
            retry_key = f"{request.retry_key} {position}" if request.retry_key else None
            offers.append(Offer(probe, result.id, request.images[position].split or None, retry_key))
        for (_, position, result), outcome in zip(readable, index.admit(offers), strict=True):
            if outcome.status == "id taken":
                taken = Refusal(StatusCode.ALREADY_EXISTS, "id: it belongs to another picture. Remove that one first.")
                result.error.CopyFrom(item_error(position, taken))
            else:
                result.added = outcome.status == "added"
                _report(result, outcome.matches)
        return responses
