# Duplicate checks alone, on CPUs, with two replicas of everything:  serve deploy serve/duplicates.yaml
# The token is FAIRSET_TOKEN on the head node, or else ~/.config/fairset/token there.
applications:
  - name: fairset
    import_path: fairset.serve.app:build
    args:
      writable:
        - uploads=/data/collections/uploads  # On a file system that all nodes share, with working locks.
      gpus: 0
      min_replicas: 2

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
