# One batch job on a cluster of its own, for KubeRay 1.6 or later. GPU nodes start when the job asks for them.
# The secret fairset-storage holds the AWS_* variables of the object store.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fairset-clean
spec:
  entrypoint: fairset run /opt/fairset/jobs/clean.yaml --set gpus=3
  shutdownAfterJobFinishes: true
  # A second attempt resumes the run.
  backoffLimit: 2
  submitterPodTemplate:
    metadata:
      labels:
        app.kubernetes.io/part-of: fairset
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: registry.example.com/fairset:0.1.0
  rayClusterSpec:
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
          containers:
            - name: head
              image: &image registry.example.com/fairset:0.1.0
              envFrom: &secrets
                - secretRef:
                    name: fairset-storage
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
              resources:
                limits: {cpu: "8", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *labels
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
