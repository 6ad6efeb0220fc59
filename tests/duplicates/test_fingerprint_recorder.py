"""The decoding that fingerprinting adds to a fit."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from skfuse._duplicates.fingerprint_recorder import compute_fingerprints
from skfuse._images.decoded_image import DecodedImage
from skfuse._images.references import as_refs
from skfuse._torch.cuda_decoding import CudaImageDecoder
from skfuse._torch.device import CPU
from skfuse._torch.jobs import NetworkJob
from skfuse.evaluation._cross_validation.leakage import find_overlap


@pytest.fixture
def decode_counts(monkeypatch):
    counts = Counter()
    decode = DecodedImage._decode

    def count_decoding(image, side):
        counts[image.source] += 1
        return decode(image, side)

    monkeypatch.setattr(DecodedImage, "_decode", count_decoding)
    return counts


@pytest.fixture
def device_decoder(monkeypatch):
    """Use the CUDA decoding path on the CPU."""
    original_setup = NetworkJob.setup

    def setup_with_decoder(job):
        original_setup(job)
        job.accelerator = CudaImageDecoder(CPU.device, True)

    monkeypatch.setattr(NetworkJob, "setup", setup_with_decoder)


def write_jpegs(images, directory, size):
    paths = [str(directory / f"{index}.jpg") for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).resize(size).save(path)
    return paths


def test_refits_decode_nothing(cnn, paths, decode_counts):
    cnn.fit_transform(paths[:10])
    decode_counts.clear()
    cnn.fit_transform(paths[:6])
    cnn.fit(paths[4:10])
    assert not decode_counts
    assert len(cnn._training_fingerprints) == 6


def test_images_with_cached_features_are_decoded_once(cnn, paths, decode_counts):
    cnn.fit(paths[:1]).transform(paths[1:6])
    decode_counts.clear()
    cnn.fit_transform(paths[1:6])
    assert decode_counts == Counter(paths[1:6])


def test_large_jpegs_are_decoded_once(cnn, lesions, tmp_path, decode_counts):
    paths = write_jpegs(lesions.images[:2], tmp_path, (1400, 1100))
    cnn.fit_transform(paths)
    assert decode_counts == Counter(paths)


def test_evicted_fingerprints_are_recomputed(paths, cache_dir):
    expected = compute_fingerprints(as_refs(paths[:5]), cache=True)
    for path in cache_dir.rglob("*.skf"):
        path.unlink()
    actual = compute_fingerprints(as_refs(paths[:5]), cache=True)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("cache", [False, "read-only"])
def test_fit_writes_no_fingerprints_unless_the_cache_is_writable(cnn, paths, cache_dir, cache):
    cnn.set_params(cache=cache).fit_transform(paths[:3])
    assert not cache_dir.exists()


@pytest.mark.usefixtures("device_decoder")
def test_device_decoded_jpegs_are_fingerprinted_without_host_decoding(
    cnn, lesions, tmp_path, decode_counts
):
    paths = write_jpegs(lesions.images[:8], tmp_path, (200, 150))
    cnn.fit_transform(paths[:6])
    assert not decode_counts
    cnn._is_tuned = True  # a frozen network without a head has no training images
    images = as_refs([Path(path).read_bytes() + b"trailer" for path in paths])
    for find_copies in (True, False):
        [is_match] = find_overlap(cnn, images, find_copies=find_copies).masks.values()
        assert is_match.tolist() == [True] * 6 + [False] * 2


@pytest.mark.usefixtures("device_decoder")
@pytest.mark.parametrize("is_tiny", [True, False], ids=["tiny", "plain"])
def test_device_decoded_jpegs_without_a_sketch_get_pixel_digests(cnn, lesions, tmp_path, is_tiny):
    image = lesions.images[0] if is_tiny else np.zeros_like(lesions.images[0])
    cnn.fit_transform(write_jpegs([image], tmp_path, (24, 24) if is_tiny else (200, 150)))
    assert cnn._training_fingerprints["pixel_digest"].all()
