# For a finished clean run. A dedup run also needs `predictions`.
command: evaluate
run: s3://my-bucket/runs/roads-clean
