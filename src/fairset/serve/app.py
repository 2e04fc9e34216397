"""The Serve application: which deployments there are, what each reserves, and how it scales."""

import math
from dataclasses import replace
from typing import Any

import ray
from ray import serve

from fairset.jobs.pools import THREADS_ON_UNSEEN_NODES, Pool
from fairset.jobs.settings.serve import AppSettings
from fairset.serve import limits, replicas, tokens
from fairset.serve.catalogue import Catalogue
from fairset.serve.ingress import DUPLICATES, GENERATION, SCORING, Ingress

NAME, INGRESS = "fairset", "ingress"
SERVICERS = [
    "fairset.v1.fairset_pb2_grpc.add_FairsetServicer_to_server",
    "grpc_health.v1.health_pb2_grpc.add_HealthServicer_to_server",
]
# Serve reads these when it is imported. Its proxies and replicas inherit them from its controller.
SERVE_VARIABLES = {
    "RAY_SERVE_GRPC_MAX_MESSAGE_SIZE": str(limits.MESSAGE_BYTES),
    "SERVE_SOCKET_REUSE_PORT_ENABLED": "0",  # Or else two services could share one port, and split its calls.
    # Our handlers never block, so they need no threads of their own, which cost time on every call.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "2",
    "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "2",
}
# Requests that a replica holds: a batch at work and the next one. It scales up at `target` on average.
HELD = {SCORING: 2 * replicas.SCORING_BATCH, DUPLICATES: 2 * replicas.DUPLICATES_BATCH, GENERATION: 1, INGRESS: 1000}
TARGET = {SCORING: 2, DUPLICATES: 4, GENERATION: 1, INGRESS: 100}
MAX_INGRESS_REPLICAS = 4
# A diffusion model takes gigabytes, so without GPUs a few replicas get many threads each.
GENERATORS_ON_CPUS = 2
# Models reserve half of the cores between them. The other half is for their successors in a roll-out.
RESERVED_CORES = 0.5
DRAIN_SECONDS = 600


def _gpu_share(gpus: int, models: int) -> float:
    """A whole GPU if there are enough. Shared ones keep one share free, for a successor in a roll-out."""
    if gpus >= max(models, 2):
        return 1
    return math.floor(100 / math.ceil((models + 1) / gpus)) / 100 if gpus else 0


def pools(settings: AppSettings, models: list[str]) -> dict[str, Pool]:
    """The GPUs are divided among the models, so that one which scales up can't shut another out."""
    cluster = Pool.of_cluster()
    gpus = cluster.workers if cluster.gpus else 0
    share = _gpu_share(gpus, len(models)) if settings.gpus is None else settings.gpus
    found = {}
    for number, model in enumerate(models):
        if share:
            dealt = len(range(number, gpus, len(models)))
            pool = Pool(max(1, dealt), cluster.threads if gpus else THREADS_ON_UNSEEN_NODES, share)
        elif model == GENERATION:
            pool = Pool(GENERATORS_ON_CPUS, max(1, Pool.of_nodes().threads // GENERATORS_ON_CPUS), 0)
        else:
            pool = Pool.of_cores()
        found[model] = replace(pool, workers=settings.max_replicas or pool.workers)
    return found


def _deployment(name: str, kind: type, settings: AppSettings, least: int, most: int, **options: Any) -> Any:
    return serve.deployment(kind).options(
        name=name,
        max_ongoing_requests=HELD[name],
        max_queued_requests=settings.queue,
        autoscaling_config={
            "min_replicas": least,
            "max_replicas": max(least, most),
            "target_ongoing_requests": TARGET[name],
            "look_back_period_s": 5,
            "metrics_interval_s": 2,
            "upscale_delay_s": 3,
            "downscale_delay_s": settings.idle_seconds,
        },
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=DRAIN_SECONDS,
        max_constructor_retry_count=3,
        logging_config={"enable_access_log": False},
        **options,
    )


def application(settings: AppSettings, catalogue: Catalogue, token_digest: str) -> serve.Application:
    wanted = {
        SCORING: (replicas.Scoring, catalogue.scoring),
        GENERATION: (replicas.Generation, catalogue.generation),
        DUPLICATES: (replicas.Duplicates, catalogue.collections),
    }
    served = [name for name, (_, source) in wanted.items() if source]
    models = {}
    for name, pool in pools(settings, served).items():
        kind, source = wanted[name]
        least = 0 if name == GENERATION else settings.min_replicas
        # A successor starts beside the old replica only where it surely can, or it would wait for ever.
        has_room = not pool.gpus or settings.spare_gpu or (settings.gpus is None and pool.gpus < 1)
        options = {
            "ray_actor_options": pool.options(RESERVED_CORES / len(served)),
            # Two diffusion models may not fit in memory, and their callers are used to waiting for one to load.
            "max_surge_percent": 100 if has_room and name != GENERATION else 0,
        }
        models[name] = _deployment(name, kind, settings, least, pool.workers, **options).bind(source)
    options = {"ray_actor_options": {"num_cpus": 0}, "max_surge_percent": 100}
    ingress = _deployment(INGRESS, Ingress, settings, settings.min_replicas, MAX_INGRESS_REPLICAS, **options)
    return ingress.bind(models, token_digest, catalogue.generation and catalogue.generation.version, settings.queue)


def build(args: dict[str, Any]) -> serve.Application:
    """The `import_path` of a Serve config file."""
    settings = AppSettings.checked(**args)
    catalogue = Catalogue.of(settings)
    # Serve builds on any node, and the token must be the same every time.
    on_head = ray.remote(tokens.service_digest).options(num_cpus=0, resources={"node:__internal_head__": 0.001})
    return application(settings, catalogue, ray.get(on_head.remote(settings.token_file)))
