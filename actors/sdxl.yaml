# Stable Diffusion XL, for `include:` in a synth job. It has a whole GPU to itself.
model: stabilityai/stable-diffusion-xl-base-1.0
size: 1024
steps: 30
guidance: 5
lora_rank: 16
lora_steps: 1500
gpu_share: 1
