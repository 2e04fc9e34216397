# Ray's cluster launcher, on AWS. Put a token of your own in ~/.ray/auth_token, then:
#   ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml    # forwards the job server to http://127.0.0.1:8265
cluster_name: fairset
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/fairset:0.1.0
  container_name: fairset
  run_options: [--ulimit nofile=65536:65536, --env RAY_AUTH_MODE=token]

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
    resources: {}
  gpu:
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.4xlarge
      BlockDeviceMappings: *disk
    resources: {}

setup_commands: []
head_setup_commands: [pip install boto3]
# The job server stays on the head's loopback, and is reached through ssh.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
