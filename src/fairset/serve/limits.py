"""What one request may hold, and what the service holds at once. docs/grpc.md states them."""

MESSAGE_BYTES = 32 << 20
IMAGES_PER_REQUEST = 64
IDS_PER_REQUEST = 1000
PIXELS_PER_IMAGE = 65_000_000
# Images are scaled to a fixed area for scoring, so a thinner one would be all padding.
ASPECT_RATIO = 50
LABELS_PER_IMAGE = 1000
TEXT_CHARACTERS = 1000
GENERATED_PER_CALL = 1000
SEEDS = 1 << 31

# For each ingress replica.
HELD_BYTES = 256 << 20
OPEN_STREAMS = 64
