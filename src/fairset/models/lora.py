"""Trains a LoRA on a diffusion model's attention layers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import peft
import torch
import torch.nn.functional as F
from PIL import Image

from fairset.models.device import device
from fairset.models.diffusion import text_embeddings

BATCH = 4
LAYERS = ["to_q", "to_k", "to_v", "to_out.0"]
# The empty caption is shown this often, because guidance needs the model's answer to it too.
UNCAPTIONED_SHARE = 0.1

# A picture, its caption, and for an editor the picture before the edit.
Example = tuple[Image.Image, str, Image.Image | None]


@torch.no_grad()
def _latents(pipeline: Any, image: Image.Image) -> torch.Tensor:
    return pipeline.vae.encode(pipeline.image_processor.preprocess(image).to(device())).latent_dist.mode().cpu()


def train_lora(
    pipeline: Any, examples: Iterable[Example], steps: int, rank: int, rate: float, seed: int, folder: Path
) -> Iterator[None]:
    """Yields after each step. The pictures and captions are encoded once."""
    torch.manual_seed(seed)
    pipeline.vae.float()  # SDXL's overflows in half precision.
    targets, sources, captions = [], [], []
    for image, caption, source in examples:
        targets.append(_latents(pipeline, image) * pipeline.vae.config.scaling_factor)
        sources.append(_latents(pipeline, source) if source else targets[-1][:, :0])
        captions.append(caption)
    texts = {
        c: {k: v.cpu() for k, v in text_embeddings(pipeline, c).items() if "negative" not in k} for c in {"", *captions}
    }
    unet, config = pipeline.unet.requires_grad_(False), peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=LAYERS)
    unet.add_adapter(config)
    learnt = [parameter for parameter in unet.parameters() if parameter.requires_grad]
    for parameter in learnt:
        parameter.data = parameter.data.float()
    on_gpu, schedule = device().type == "cuda", diffusers.DDPMScheduler.from_config(pipeline.scheduler.config)
    optimiser, scaler = torch.optim.AdamW(learnt, rate), torch.GradScaler(device().type, enabled=on_gpu)
    for step in range(steps):
        rows = torch.randint(len(targets), (BATCH,)).tolist()
        clean, before = (torch.cat([latents[row] for row in rows]).to(device()) for latents in (targets, sources))
        chosen = [texts["" if torch.rand(()) < UNCAPTIONED_SHARE else captions[row]] for row in rows]
        text = {name: torch.cat([entry[name] for entry in chosen]).to(device()) for name in chosen[0]}
        noise, times = (
            torch.randn_like(clean),
            torch.randint(schedule.config.num_train_timesteps, (BATCH,), device=device()),
        )
        extra = None
        if "pooled_prompt_embeds" in text:
            geometry = torch.tensor([[*image.size, 0, 0, *image.size]] * BATCH, device=device())
            extra = {"text_embeds": text["pooled_prompt_embeds"], "time_ids": geometry}
        with torch.autocast(device().type, torch.float16, enabled=on_gpu):
            noisy = torch.cat([schedule.add_noise(clean, noise, times), before], 1)
            guess = unet(noisy, times, text["prompt_embeds"], added_cond_kwargs=extra).sample
        wanted = (
            schedule.get_velocity(clean, noise, times) if schedule.config.prediction_type == "v_prediction" else noise
        )
        optimiser.zero_grad()
        scaler.scale(F.mse_loss(guess.float(), wanted)).backward()
        scaler.unscale_(optimiser)
        torch.nn.utils.clip_grad_norm_(learnt, 1)
        optimiser.param_groups[0]["lr"] = rate * min(1, 3 * (1 - step / steps))
        scaler.step(optimiser)
        scaler.update()
        yield
    # Without the metadata, diffusers forgets alpha.
    pipeline.save_lora_weights(
        folder, peft.get_peft_model_state_dict(unet), unet_lora_adapter_metadata=config.to_dict()
    )
