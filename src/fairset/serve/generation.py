"""Answers GenerateBatch with a synth run's generator."""

import secrets
import threading
from collections.abc import Iterator

from fairset.errors import InputError
from fairset.jobs.on_demand import BatchSummary, Generated, OnDemand
from fairset.serve import limits
from fairset.serve.catalogue import Run
from fairset.serve.checks import Refusal, invalid
from fairset.serve.pictures import as_box
from fairset.synthesis.prompts import expand
from fairset.v1 import fairset_pb2 as pb


def _image(made: Generated) -> pb.GeneratedImage:
    return pb.GeneratedImage(
        png=made.png,
        boxes=[pb.Detection(name=box.label, box=as_box(box.xyxy), score=box.score) for box in made.boxes],
        prompt=made.prompt,
        edit=made.edit,
        seed=made.seed,
        similarity=made.similarity,
        ms_ssim=made.ms_ssim,
        lpips=made.lpips,
    )


class Generator:
    def __init__(self, run: Run) -> None:
        self.version, self.source = run.version, OnDemand(run.folder)

    def generate(
        self, request: pb.GenerateBatchRequest, stop: threading.Event
    ) -> Iterator[pb.GenerateBatchResponse | Refusal]:
        try:
            expand(request.prompt)
        except InputError as error:
            yield invalid("prompt", str(error).rstrip("."))
            return
        seed = request.seed if request.HasField("seed") else secrets.randbelow(limits.SEEDS)
        for item in self.source.batch(request.count, seed, request.prompt.strip() or None, stop):
            if isinstance(item, Generated):
                yield pb.GenerateBatchResponse(image=_image(item))
            else:
                yield pb.GenerateBatchResponse(summary=self._summary(item, seed))

    def _summary(self, batch: BatchSummary, seed: int) -> pb.BatchSummary:
        return pb.BatchSummary(
            requested=batch.requested,
            accepted=batch.accepted,
            attempts=batch.attempts,
            rejected=batch.rejected,
            checks=[pb.SetCheck(name=c.name, status=c.status, result=c.result, rule=c.rule) for c in batch.checks],
            seed=seed,
            model_version=self.version,
        )
