# Every option of `fairset clean --help` is a setting here.
command: clean
dataset: s3://my-bucket/roads
out: s3://my-bucket/runs/roads-clean
policy: fix
target: 0.95
# Names the GPUs to wait for, on a cluster that starts them on demand. By default the job takes those that are there.
# gpus: 3
