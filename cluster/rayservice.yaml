# `fairset serve` on KubeRay 1.6 or later. Pods labelled fairset-client=true reach it at fairset-serve-svc:9000.
# GPU nodes start as replicas ask for them. The head only routes calls. It needs:
#   the secret fairset-storage, with the AWS_* variables of the object store
#   the secret fairset-token:  kubectl create secret generic fairset-token --from-literal=FAIRSET_TOKEN=...
#   the claim fairset-collections, ReadWriteMany, on a file system with working locks
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: fairset
spec:
  # As in serve/fairset.yaml.
  serveConfigV2: |
    applications:
      - name: fairset
        import_path: fairset.serve.app:build
        args:
          runs:
            - s3://my-bucket/runs/clean
            - test=s3://my-bucket/runs/dedup
            - s3://my-bucket/runs/synth
          writable:
            - uploads=/data/collections/uploads
          gpus: 1
          max_replicas: 4
          spare_gpu: true
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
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
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams: {}
      template:
        metadata: &labels
          labels:
            app.kubernetes.io/part-of: fairset
        spec:
          volumes: &volumes
            - name: collections
              persistentVolumeClaim:
                claimName: fairset-collections
          containers:
            - name: head
              image: &image registry.example.com/fairset:0.1.0
              envFrom:
                - &storage
                  secretRef:
                    name: fairset-storage
                - secretRef:
                    name: fairset-token
              volumeMounts: &mounts
                - {name: collections, mountPath: /data/collections}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                # KubeRay's service takes the ports that are named serve or serve-*.
                - {name: serve, containerPort: 8000}
                - {name: serve-grpc, containerPort: 9000}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 13  # Four for each model, and the spare.
        rayStartParams: {}
        template:
          metadata: *labels
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            volumes: *volumes
            containers:
              - name: worker
                image: *image
                envFrom: [*storage]
                volumeMounts: *mounts
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
