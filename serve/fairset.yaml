# All three models on a GPU cluster:  serve deploy serve/fairset.yaml
# To roll out a new model, change its folder here and deploy again.
# The token is FAIRSET_TOKEN on the head node, or else ~/.config/fairset/token there.
applications:
  - name: fairset
    import_path: fairset.serve.app:build
    args:  # The options of `fairset serve`. Every node must see these folders; runs may be URIs.
      runs:
        - /data/runs/clean
        - test=/data/runs/dedup
        - /data/runs/synth
      writable:
        - uploads=/data/collections/uploads
      gpus: 1  # Stated, because GPU nodes that have not started yet can't be counted.
      max_replicas: 4
      spare_gpu: true  # Leave this out on a cluster that can't grow.

# Serve reads the rest once, when it first starts on the cluster.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0  # /ready, /metrics (with the token) and Serve's own /-/healthz
  port: 8000
grpc_options:
  port: 9000
  grpc_servicer_functions:
    - fairset.v1.fairset_pb2_grpc.add_FairsetServicer_to_server
    - grpc_health.v1.health_pb2_grpc.add_HealthServicer_to_server
logging_config:
  enable_access_log: false
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_GRPC_MAX_MESSAGE_SIZE: "33554432"
      SERVE_SOCKET_REUSE_PORT_ENABLED: "0"
      RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
      RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
      RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S: "2"
      RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S: "2"
