command: validate
dataset: s3://my-bucket/generated
real: s3://my-bucket/site-photos
out: s3://my-bucket/runs/generated-validate
