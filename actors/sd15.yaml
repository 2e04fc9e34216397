# Stable Diffusion 1.5, for `include:` in a synth job.
model: stable-diffusion-v1-5/stable-diffusion-v1-5
size: 512
steps: 30
guidance: 7
lora_rank: 16
lora_steps: 1500
