"""Tiny pipelines of the real diffusers classes, with random weights. The tests use them too."""

import string

import diffusers
import torch
import transformers

WIDTH = 32


def tiny_pipeline(kind: str = "sd", text_width: int = WIDTH) -> diffusers.DiffusionPipeline:
    """`kind` is sd, xl or edit. Its images are 64 pixels wide."""
    torch.manual_seed(0)
    tokens = ["<|startoftext|>", "<|endoftext|>", *(c + end for c in string.ascii_lowercase for end in ("", "</w>"))]
    tokenizer = transformers.CLIPTokenizer(
        vocab={token: n for n, token in enumerate(tokens)}, merges=[], model_max_length=16
    )
    text = transformers.CLIPTextConfig(
        vocab_size=len(tokens),
        hidden_size=text_width,
        projection_dim=text_width,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=1,
    )
    xl = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 8,
        "projection_class_embeddings_input_dim": 48 + text_width,
    }
    parts = {
        "tokenizer": tokenizer,
        "text_encoder": transformers.CLIPTextModel(text),
        "vae": diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 3,
            up_block_types=["UpDecoderBlock2D"] * 3,
            block_out_channels=[16, 16, 32],
            norm_num_groups=1,
            mid_block_add_attention=False,
            scaling_factor=1.0,
        ),
        "unet": diffusers.UNet2DConditionModel(
            sample_size=16,
            in_channels=8 if kind == "edit" else 4,
            down_block_types=["DownBlock2D", "CrossAttnDownBlock2D"],
            up_block_types=["CrossAttnUpBlock2D", "UpBlock2D"],
            block_out_channels=[32, 64],
            layers_per_block=1,
            norm_num_groups=8,
            attention_head_dim=2,
            cross_attention_dim=text_width * (2 if kind == "xl" else 1),
            **(xl if kind == "xl" else {}),
        ),
        "scheduler": diffusers.DDIMScheduler(
            beta_schedule="squaredcos_cap_v2",
            prediction_type="v_prediction",
            timestep_spacing="trailing",
            clip_sample=False,
            steps_offset=1,
        ),
    }
    if kind == "xl":
        second = {"tokenizer_2": tokenizer, "text_encoder_2": transformers.CLIPTextModelWithProjection(text)}
        return diffusers.StableDiffusionXLPipeline(**parts, **second)
    pipeline = diffusers.StableDiffusionInstructPix2PixPipeline if kind == "edit" else diffusers.StableDiffusionPipeline
    return pipeline(**parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False)
