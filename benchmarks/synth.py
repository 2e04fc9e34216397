"""`fairset synth` with a tiny diffusion model that really learns, on drawn scenes.

It shows that the LoRA moves the output toward the originals, that accepted images carry right boxes, and that the
gate rejects what an overfitted model has memorised.
"""

import argparse
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from measure import report, report_machine
from PIL import Image, ImageDraw
from tiny_models import tiny_pipeline

import fairset
from fairset.data.boxes import iou
from fairset.data.schema import EDGES
from fairset.jobs.cluster import connected
from fairset.models.device import autocast
from fairset.models.diffusion import Painter, Recipe, load_pipeline, text_embeddings
from fairset.models.perceptual import dino_features
from fairset.synthesis.quality import frechet_distance

SIDE, PROMPT, STEPS = 64, "a yard", 20
COLOURS = {"ball": (255, 0, 0), "crate": (0, 0, 255)}


def scene(rng: np.random.Generator, dusk: bool) -> tuple[np.ndarray, list]:
    """Mottled ground with a few objects. The base model sees ground of every brightness; the originals are all dark."""
    ground = rng.normal(60 if dusk else rng.uniform(50, 210), 26, (6, 6, 1)) + rng.normal(0, 6, (6, 6, 3))
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    objects = []
    for name in rng.choice(list(COLOURS), 3):
        corner = rng.integers(1, SIDE - 19, 2)
        box = np.append(corner, corner + rng.integers(13, 19))
        if all(iou(box + np.array([-3, -3, 3, 3]), other) == 0 for _, other in objects):
            draw = ImageDraw.Draw(image)
            (draw.ellipse if name == "ball" else draw.rectangle)((box - [0, 0, 1, 1]).tolist(), COLOURS[name])
            objects.append((name, box))
    return np.array(image), objects


def write_originals(folder: Path, rng: np.random.Generator, count: int) -> np.ndarray:
    scenes = [scene(rng, dusk=True) for _ in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(COLOURS))
    for number, (pixels, objects) in enumerate(scenes):
        Image.fromarray(pixels).save(folder / f"{number}.png")
        rows = (
            [list(COLOURS).index(name), *(b[:2] + b[2:]) / 2 / SIDE, *(b[2:] - b[:2]) / SIDE] for name, b in objects
        )
        (folder / f"{number}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return np.stack([pixels for pixels, _ in scenes])


def fit(model: torch.nn.Module, steps: int, rate: float, loss) -> None:
    optimiser = torch.optim.AdamW(model.requires_grad_().parameters(), betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, 2 * (1 - step / steps))
        with autocast():
            value = loss()
        optimiser.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()


def tensor(pictures: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pictures).permute(0, 3, 1, 2) / 127.5 - 1


def fit_vae(pipeline, pictures: np.ndarray, steps: int) -> None:
    def loss() -> torch.Tensor:
        batch = tensor(pictures[torch.randint(len(pictures), (4,))])
        latents = pipeline.vae.encode(batch).latent_dist.mode()
        rebuilt = pipeline.vae.decode(latents + 0.1 * torch.randn_like(latents)).sample
        return F.l1_loss(rebuilt.float(), batch) + 0.1 * (latents.float().square().mean() - 1) ** 2

    fit(pipeline.vae, steps, 4e-3, loss)


def fit_unet(pipeline, pictures: np.ndarray, steps: int) -> None:
    with torch.no_grad():
        latents = torch.cat([pipeline.vae.encode(batch).latent_dist.mode() for batch in tensor(pictures).split(64)])
    texts = torch.cat([text_embeddings(pipeline, prompt)["prompt_embeds"] for prompt in (PROMPT, "")]).repeat(8, 1, 1)

    def loss() -> torch.Tensor:
        clean, times = (
            latents[torch.randint(len(latents), (len(texts),))],
            (1000 * torch.rand(len(texts)) ** 0.6).long(),
        )
        noise, schedule = torch.randn_like(clean), pipeline.scheduler
        guess = pipeline.unet(schedule.add_noise(clean, noise, times), times, texts).sample
        return F.mse_loss(guess.float(), schedule.get_velocity(clean, noise, times))

    fit(pipeline.unet, steps, 3e-3, loss)


def coloured_boxes(pixels: np.ndarray, name: str) -> np.ndarray:
    """The truth about a generated image, from its colours alone."""
    mask = (pixels @ (np.array(COLOURS[name]) / 255 * 1.5 - 0.5) > 110).astype(np.uint8)
    x, y, w, h, size = cv2.connectedComponentsWithStats(mask)[2][1:].T
    return np.stack([x, y, x + w, y + h], 1)[size >= 30]


def box_figures(run: Path) -> dict[str, float]:
    labels, right, true = pq.read_table(run / "boxes.parquet").to_pylist(), 0, 0
    for image, name in product({label["image"] for label in labels}, COLOURS):
        truth = coloured_boxes(np.array(Image.open(run / image)), name)
        own = [[box[edge] for edge in EDGES] for box in labels if (box["image"], box["label"]) == (image, name)]
        right, true = right + (iou(np.reshape(own, (-1, 1, 4)), truth) >= 0.5).any(0).sum(), true + len(truth)
    return {"boxes": len(labels), "precision": round(right / len(labels), 3), "recall": round(right / true, 3)}


def write_models(out: Path, originals: np.ndarray) -> None:
    """Each starts from the one before it, and is kept for later runs."""
    rng, pipeline = np.random.default_rng(1), tiny_pipeline()
    pictures = np.stack([scene(rng, dusk=False)[0] for _ in range(3000)])
    lessons = {
        "autoencoder": (fit_vae, pictures, 700),
        "base": (fit_unet, pictures, 1800),
        "overfitted": (fit_unet, originals[:4], 400),
    }
    for name, (teach, examples, steps) in lessons.items():
        if not (out / name).exists():
            teach(pipeline, examples, steps)
            pipeline.save_pretrained(out / name)
        pipeline = load_pipeline(str(out / name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out, rng = parser.parse_args().out, np.random.default_rng(0)
    report_machine()
    originals = write_originals(out / "originals", rng, 120)
    write_models(out, originals)
    options = {
        "prompt": PROMPT,
        "steps": STEPS,
        "guidance": 1,
        "lora_rate": 5e-3,
        "fid_weights": "off",
        "quiet": True,
        "no_one_to_protect": True,
    }
    with connected():
        summary = fairset.synth(
            out / "originals",
            out=out / "run",
            model=str(out / "base"),
            count=30,
            lora_steps=600,
            max_attempts=300,
            **options,
        )
        report("synth", {name: summary[name] for name in ("images", "accepted", "rejected", "release")})
        report("checks", {check["name"]: f"{check['status']}: {check['result']}" for check in summary["checks"]})
        report("labels of the accepted images", box_figures(out / "run"))
        fairset.synth(
            out / "originals",
            out=out / "leak",
            model=str(out / "overfitted"),
            count=40,
            max_attempts=40,
            lora_steps=1,
            **options,
        )
    for name, lora in {"base model": None, "with the LoRA": str(out / "run/lora")}.items():
        made = Painter(Recipe(str(out / "base"), lora, SIDE, STEPS, 1)).paint([PROMPT] * 60, range(60))
        distance = frechet_distance(dino_features(np.stack(made)), dino_features(originals[:60]))
        report(
            name,
            {"frechet_distance": round(distance), "brightness": np.median(made), "of_originals": np.median(originals)},
        )
    rows = pq.read_table(out / "leak/images.parquet").to_pylist()
    errors = [
        np.abs(originals[:4] - np.array(Image.open(out / "leak" / row["image"]), float)).mean((1, 2, 3)).min()
        for row in rows
    ]
    memorised = [row for row, error in zip(rows, errors, strict=True) if error < 12]
    caught = sum("original" in (row["reason"] or "") for row in memorised)
    report(
        "overfitted model",
        {
            "generated": len(rows),
            "memorised": len(memorised),
            "rejected_as_copies": caught,
            "memorised_and_accepted": sum(row["accepted"] for row in memorised),
        },
    )


if __name__ == "__main__":
    main()
