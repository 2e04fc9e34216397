import pytest
import torch
from helpers import photo
from PIL import Image

from fairset.models import pretrained
from fairset.models.cache import FeatureCache
from fairset.models.encoder import Encoder, resized, stack
from fairset.models.muon import Muon


@pytest.fixture(scope="module")
def encoder():
    return Encoder()


def cache_with(encoder, folder, max_bytes, pixels=128**2):
    cache = FeatureCache(folder, max_bytes, pixels)
    cache.encoder = encoder
    return cache


def test_a_wide_frame_keeps_its_aspect_ratio(encoder):
    features = encoder.encode(Image.new("RGB", (1242, 375)), (1242, 375), 256**2)
    assert features.scale[0] == pytest.approx(features.scale[1], rel=0.01)
    assert features.grid == (9, 30)


def test_attention_by_head_equals_torchs_own():
    query, key, value = torch.randn(3, 2, 6, 50, 64)
    ours, _ = pretrained._attention_by_head(None, query, key, value, None, scaling=0.125)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)
    torch.testing.assert_close(ours, expected)


def test_features_are_found_by_content_and_input_size(encoder, scenes, tmp_path):
    photo = str(scenes / "images/scene0000.jpg")
    first = cache_with(encoder, tmp_path, 10**8).features(photo, "a")
    again = cache_with(None, tmp_path, 10**8).features("moved away", "a")
    assert torch.equal(first.tensors["semantic"], again.tensors["semantic"])
    assert cache_with(encoder, tmp_path, 10**8, 192**2).features(photo, "a").grid != first.grid


def test_a_damaged_entry_is_made_again(encoder, scenes, tmp_path):
    cache, photo = cache_with(encoder, tmp_path, 10**8), str(scenes / "images/scene0000.jpg")
    first = cache.features(photo, "a")
    next(cache.folder.iterdir()).write_bytes(b"junk")
    assert torch.equal(cache.features(photo, "a").tensors["fine"], first.tensors["fine"])


def test_the_cache_stays_under_its_cap_and_streamed_images_evict_nothing(encoder, scenes, tmp_path):
    cache, photo = cache_with(encoder, tmp_path, 500_000), str(scenes / "images/scene0000.jpg")
    for number in range(10):
        cache.features(photo, f"sampled {number}", evict=True)
    held = set(cache.folder.iterdir())
    assert 300_000 < sum(file.stat().st_size for file in held) <= 500_000
    cache.features(photo, "streamed")
    assert set(cache.folder.iterdir()) == held
    assert cache_with(None, tmp_path, 500_000).features(photo, "sampled 9").grid == (6, 12)


def test_a_batch_gives_each_images_own_features(encoder):
    images = [photo(seed, (160, 120)) for seed in range(3)]
    batch = encoder.encode_batch([resized(image, image.size, 128**2) for image in images], [(160, 120)] * 3)
    for image, features in zip(images, batch, strict=True):
        alone = stack([encoder.encode(image, image.size, 128**2)])
        for name, values in stack([features]).items():
            assert torch.cosine_similarity(values.float().flatten(), alone[name].float().flatten(), 0) > 0.998


def test_our_muon_takes_the_steps_of_torchs():
    torch.manual_seed(0)
    start, gradients = torch.randn(24, 8), torch.randn(5, 24, 8)
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    reference = torch.optim.Muon([theirs], 0.01, 0.1, 0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    for matrix, optimiser in ((ours, Muon([ours], 0.01)), (theirs, reference)):
        for matrix.grad in gradients.clone():
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()
