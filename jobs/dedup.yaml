command: dedup
dataset: s3://my-bucket/photos/train
test: s3://my-bucket/photos/test
out: s3://my-bucket/runs/photos-dedup
fail_on: [leaks]
# The embedder is small, so several share a GPU while their cores decode.
gpu_share: 0.25
