"""The baseline: the same models in one plain Serve deployment, in fp32, one request at a time, on all cores."""

import argparse
import os
import time
from pathlib import Path

import ray
from ray import serve

from fairset.jobs.cluster import connected
from fairset.serve.app import SERVICERS
from fairset.v1 import fairset_pb2 as pb


@serve.deployment(logging_config={"enable_access_log": False})
class Plain:
    def __init__(self, run: Path, index: Path) -> None:
        import torch

        os.environ["FAIRSET_PRECISION"] = "fp32"

        from fairset.models.device import precision
        from fairset.serve.catalogue import Collection, Run
        from fairset.serve.duplicates import Collections
        from fairset.serve.scoring import Scorer

        assert precision() == torch.float32
        self.scorer, self.collections = Scorer(Run.at(run)), Collections({"photos": Collection(index, False)})

    async def Describe(self, request):
        """The empty call."""
        return pb.DescribeResponse()

    async def ScoreImages(self, request):
        return self.scorer.score(request)

    async def CheckDuplicates(self, request):
        return self.collections.check([request])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "index"):
        parser.add_argument(name, type=Path)
    for name in ("--port", "--http-port"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    with connected():
        serve.start(
            http_options={"port": arguments.http_port},
            grpc_options={"port": arguments.port, "grpc_servicer_functions": SERVICERS[:1]},
            logging_config={"enable_access_log": False},
        )
        everything = {"num_cpus": os.cpu_count(), "num_gpus": min(1, ray.cluster_resources().get("GPU", 0))}
        serve.run(Plain.options(ray_actor_options=everything).bind(arguments.run, arguments.index))
        print("Serving")
        time.sleep(3600)


if __name__ == "__main__":
    main()
