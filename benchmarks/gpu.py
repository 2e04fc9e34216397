"""Encoding, head training, search, the gate and Stable Diffusion on a GPU, each beside a plain PyTorch loop.

It needs neither Ray nor a download. --small runs the same code on tiny inputs, on any device, to check it.
"""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import diffusers
import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers
from measure import ratio, report, report_machine
from PIL import Image
from random_weights import stable_diffusion, write_encoders
from tiny_models import tiny_pipeline
from torch.utils.data import DataLoader
from torchmetrics.functional.image import multiscale_structural_similarity_index_measure
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fairset.demo import CLASSES, draw_scene
from fairset.duplicates import search
from fairset.models import perceptual, training
from fairset.models.cache import IMAGES_AT_ONCE, FeatureCache
from fairset.models.dense_head import dense_loss
from fairset.models.device import autocast, device, precision
from fairset.models.diffusion import Painter, Recipe
from fairset.models.encoder import stack
from fairset.models.heads import Heads
from fairset.models.pretrained import DINO_PATCH, IMAGENET_MEAN, IMAGENET_STD
from fairset.models.weights import DINO, RESNET

SIDE, PLAIN_BATCH, LOADERS = 448, 16, min(8, os.cpu_count() or 1)


def side_by_side(name: str, ours: Callable, plain: Callable, difference: Callable[..., float]) -> None:
    """Each side runs twice, and its second run counts. Both end with their results on the CPU."""
    seconds, results = {}, []
    for side, work in {"seconds": ours, "plain_seconds": plain}.items():
        work()
        started = time.monotonic()
        results.append(work())
        seconds[side] = time.monotonic() - started
    figures = {side: round(value, 2) for side, value in seconds.items()} | {"difference": float(difference(*results))}
    report(name, figures | ratio(seconds["plain_seconds"] / seconds["seconds"]))


@contextmanager
def in_fp32() -> Iterator[None]:
    os.environ["FAIRSET_PRECISION"] = "fp32"
    precision.cache_clear()
    yield
    del os.environ["FAIRSET_PRECISION"]
    precision.cache_clear()


class Scenes:
    def __init__(self, count: int) -> None:
        Path("scenes/all").mkdir(parents=True)
        rng, self.files, self.objects = random.Random(0), [f"scenes/all/{n:05d}.jpg" for n in range(count)], []
        for file in self.files:
            image, objects = draw_scene(rng)
            image.resize((SIDE, SIDE)).save(file, quality=90)
            boxes = np.array([box for _, box in objects]) * SIDE / np.tile(image.size, 2)
            self.objects.append((boxes, np.array([CLASSES.index(name) for name, _ in objects])))
        self.cache = FeatureCache(Path("cache"), 0, SIDE**2)
        self.dino = transformers.Dinov2Model.from_pretrained(DINO).to(device())
        self.resnet = timm.create_model(f"local-dir:{RESNET}", True, features_only=True, out_indices=(1, 2))
        self.resnet.eval().to(device())

    def loader(self, batch: int) -> DataLoader:
        prepare = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
        return DataLoader(ImageFolder("scenes", prepare), batch, num_workers=LOADERS)

    @torch.no_grad()
    def plain_features(self, images: torch.Tensor) -> list[torch.Tensor]:
        images = images.to(device())
        resized = F.interpolate(images, SIDE // 16 * DINO_PATCH, mode="bicubic", antialias=True)
        return [*self.resnet(images), self.dino(resized).last_hidden_state[:, 1:]]

    def features(self) -> list:
        """In the portions that a job's worker asks for."""
        images = [{"path": file, "digest": file} for file in self.files]
        portions = (images[start : start + IMAGES_AT_ONCE] for start in range(0, len(images), IMAGES_AT_ONCE))
        return [features for portion in portions for features in self.cache.features_of(portion)]


def encoding(scenes: Scenes) -> None:
    def plain() -> list:
        return [[part.cpu() for part in scenes.plain_features(images)] for images, _ in scenes.loader(PLAIN_BATCH)]

    def cosine_distance(ours: list, theirs: list) -> float:
        patches = stack(ours[:1])["semantic"].flatten().float().cpu()
        return 1 - F.cosine_similarity(patches, theirs[0][-1][0].flatten(), 0)

    side_by_side("encoding", scenes.features, plain, cosine_distance)


def head_training(scenes: Scenes) -> None:
    """Three passes. The plain loop has the same heads and losses in fp32, and encodes each batch as it loads it."""
    steps = training.EPOCHS * len(scenes.files) // training.BATCH

    def examples() -> list[training.Example]:
        return [
            training.Example(f, *o, np.zeros((0, 4))) for f, o in zip(scenes.features(), scenes.objects, strict=True)
        ]

    def final_loss(examples: list[training.Example], beside: Iterator) -> float:
        torch.manual_seed(0)
        heads, first = Heads(len(CLASSES)), examples[: training.BATCH]
        for _ in training.train(heads, examples, steps, 0):
            next(beside, None)
        with torch.no_grad():
            with autocast():
                cells = heads.dense(stack([example.features for example in first]))
            return float(dense_loss(cells, [example.targets() for example in first]))

    stored = examples()

    def plain() -> float:
        batches = (images for _ in range(training.EPOCHS) for images, _ in scenes.loader(training.BATCH))
        with in_fp32():
            return final_loss(stored, map(scenes.plain_features, batches))

    side_by_side("head training", lambda: final_loss(examples(), iter(())), plain, lambda a, b: abs(a / b - 1))


def searching(count: int) -> None:
    vectors = F.normalize(torch.randn(count, search.DIMENSIONS))

    def plain() -> np.ndarray:
        base = vectors.to(device())
        return torch.cat([(q.to(device()) @ base.T).topk(10).indices.cpu() for q in DataLoader(vectors, 1024)]).numpy()

    side_by_side(
        "search", lambda: search.nearest(vectors.numpy(), vectors.numpy(), 10)[1], plain, lambda a, b: (a != b).mean()
    )


def gate(scenes: Scenes) -> None:
    """MS-SSIM and LPIPS of each thumbnail against the one before it."""
    pictures = [np.array(Image.open(file).resize((200, 200))) for file in scenes.files]
    pairs, lpips = list(zip(pictures[1:], pictures, strict=False)), perceptual.Lpips(Path("vgg.safetensors"))

    def ours() -> np.ndarray:
        size = perceptual.pairs_at_once()
        batches = (list(zip(*pairs[start : start + size], strict=True)) for start in range(0, len(pairs), size))
        return np.hstack([[perceptual.ms_ssim(*batch), lpips(*batch)] for batch in batches])

    @torch.no_grad()
    def plain() -> np.ndarray:
        found = []
        for batch in DataLoader(pairs, PLAIN_BATCH, num_workers=LOADERS):
            views = [pixels.to(device()).permute(0, 3, 1, 2) / 255 for pixels in batch]
            large, small = (
                [F.interpolate(view, side, mode="bilinear", antialias=True) for view in views]
                for side in (perceptual.SSIM_SIDE, perceptual.LPIPS_SIDE)
            )
            ssim = multiscale_structural_similarity_index_measure(*large, data_range=1.0, reduction="none")
            found.append([ssim.reshape(-1).cpu(), lpips.network(*small, normalize=True).flatten().cpu()])
        return np.hstack(found)

    side_by_side("gate", ours, plain, lambda a, b: np.abs(a - b).max())


def painting(small: bool) -> None:
    (tiny_pipeline() if small else stable_diffusion().to(torch.float16)).save_pretrained("sd")
    size, steps, seeds = (64, 2, range(2)) if small else (512, 30, range(16))
    dtype = torch.float16 if device().type == "cuda" else torch.float32
    stock = diffusers.DiffusionPipeline.from_pretrained("sd", dtype=dtype).to(device())
    stock.set_progress_bar_config(disable=True)

    def plain() -> list[Image.Image]:
        options = {"num_inference_steps": steps, "guidance_scale": 7, "width": size, "height": size}
        return [stock("a road", generator=torch.Generator().manual_seed(seed), **options).images[0] for seed in seeds]

    for compiled in (False,) if small else (False, True):
        painter = Painter(Recipe("sd", None, size, steps, 7, compile=compiled))
        side_by_side(
            "Stable Diffusion 1.5" + ", compiled" * compiled,
            lambda painter=painter: painter.paint(["a road"] * len(seeds), seeds),
            plain,
            lambda a, b: np.abs(np.stack(a).astype(float) - np.stack(b)).mean() / 255,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    small = parser.parse_args().small
    report_machine()
    if device().type != "cuda" and not small:
        for name in ("encoding", "head training", "search", "gate", "Stable Diffusion 1.5"):
            report(name, {"result": "not measured: there is no GPU"})
        return
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_encoders(Path())
        scenes = Scenes(4 if small else 512)
        encoding(scenes)
        head_training(scenes)
        searching(2000 if small else 500_000)
        gate(scenes)
        painting(small)


if __name__ == "__main__":
    main()
