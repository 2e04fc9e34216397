"""The default networks at their real sizes with random weights, for timing without a download."""

from pathlib import Path

import diffusers
import timm
import torchvision
import transformers
from safetensors.torch import save_file
from tiny_models import tiny_pipeline

from fairset.models.weights import DINO, RESNET


def write_encoders(folder: Path) -> None:
    """In folders named as on the hub, which take the hub's place once `folder` is the working directory."""
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    transformers.Dinov2Model(config).save_pretrained(folder / DINO)
    timm.models.save_for_hf(timm.create_model("resnet18.a1_in1k"), str(folder / RESNET), safe_serialization=True)
    features = torchvision.models.vgg16().features.state_dict(prefix="features.")
    save_file(features, folder / "vgg.safetensors")


def stable_diffusion() -> diffusers.DiffusionPipeline:
    """Version 1.5's three networks."""
    tokenizer = tiny_pipeline().tokenizer
    tokenizer.model_max_length = 77
    text = transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    return diffusers.StableDiffusionPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.CLIPTextModel(text),
        unet=diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
        vae=diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[128, 256, 512, 512],
            layers_per_block=2,
        ),
        scheduler=diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
