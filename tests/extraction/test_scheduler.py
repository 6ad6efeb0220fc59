"""The single pass over the files that several blocks share."""

import builtins
import io
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

from skfuse import CNNEmbedder, FeatureConcat, HessianASURFExtractor
from skfuse._asurf import extractor
from skfuse._images.decoded_image import DecodedImage, parse_plain_jpeg
from skfuse._images.decoding import decode_image, resize_image
from skfuse._torch.cuda_decoding import CudaImageDecoder
from skfuse._torch.jobs import NetworkJob
from skfuse.io import read_image

CPU_DECODER = CudaImageDecoder(torch.device("cpu"), decodes=True)


def encode_jpeg(image, **options):
    stream = io.BytesIO()
    image.save(stream, "JPEG", **options)
    return stream.getvalue()


@pytest.fixture
def jpeg_paths(lesions, tmp_path):
    image_paths = [str(tmp_path / f"{index}.jpg") for index in range(20)]
    for index, image_path in enumerate(image_paths):
        Image.fromarray(lesions.images[index]).resize((120, 90 + index % 2)).save(image_path)
    return image_paths


@pytest.fixture
def concat(cnn, vit, segmenter):
    vit.set_params(pooling=("mean", "lesion"), segmenter=FrozenEstimator(segmenter))
    asurf = HessianASURFExtractor(image_size=80, n_words=4)
    return FeatureConcat([("asurf", asurf), ("cnn", cnn), ("vit", vit)])


@pytest.fixture
def host_decode_counts(monkeypatch):
    """The number of times that the host decodes each path."""
    decode_counts = Counter()
    original_decode = DecodedImage._decode

    def count_decode(image, min_side):
        decode_counts.update([image.source])
        return original_decode(image, min_side)

    monkeypatch.setattr(DecodedImage, "_decode", count_decode)
    return decode_counts


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Runs the GPU decoding path on the CPU."""
    monkeypatch.setattr(NetworkJob, "accelerator", CPU_DECODER)


@pytest.mark.parametrize("cache", [True, False])
def test_each_file_is_read_and_decoded_once(
    concat, jpeg_paths, host_decode_counts, monkeypatch, cache
):
    monkeypatch.setattr(extractor, "_MAX_SAMPLE_IMAGES", 7)
    open_counts = Counter()
    original_open = builtins.open

    def count_open(path, *arguments, **options):
        open_counts.update([path])
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", count_open)
    concat.set_params(asurf__cache=cache, cnn__cache=cache, vit__cache=cache)
    concat.fit_transform(jpeg_paths[:14])
    concat.transform(jpeg_paths[14:])
    assert [open_counts[path] for path in jpeg_paths] == [1] * 20
    assert [host_decode_counts[path] for path in jpeg_paths] == [1] * 20


def test_shared_pass_matches_separate_blocks(concat, jpeg_paths):
    Image.open(jpeg_paths[0]).resize((2400, 1800)).save(jpeg_paths[0])
    path_length = FunctionTransformer(lambda X: np.array([[len(path)] for path in X]))
    concat.transformer_list.insert(1, ("length", path_length))
    concat.set_params(transformer_weights={"cnn": 2})
    features = concat.fit_transform(jpeg_paths)
    for name, block in concat.transformer_list:
        separate_block = clone(block) if name == "length" else clone(block).set_params(cache=False)
        block_weight = 2 if name == "cnn" else 1
        expected = block_weight * separate_block.fit_transform(jpeg_paths)
        np.testing.assert_allclose(features.filter(like=f"{name}__"), expected, atol=1e-4)


def test_overridden_transform_is_called(cnn, vit, jpeg_paths):
    class DoublingEmbedder(CNNEmbedder):
        def transform(self, X):
            return 2 * super().transform(X)

    subclass_block = DoublingEmbedder(**cnn.get_params())
    concat = FeatureConcat([("doubled", subclass_block), ("cnn", cnn), ("vit", vit)])
    for features in (concat.fit_transform(jpeg_paths), concat.transform(jpeg_paths)):
        expected = 2 * features.filter(like="cnn__")
        np.testing.assert_array_equal(features.filter(like="doubled__"), expected)


def test_failed_refit_rolls_back_every_block(concat, jpeg_paths):
    expected = concat.fit_transform(jpeg_paths[:8])
    with pytest.raises(FileNotFoundError):
        concat.set_params(cnn__layers=0).fit_transform([*jpeg_paths[8:], "absent.jpg"])
    assert concat.transform(jpeg_paths[:8]).equals(expected)


@pytest.mark.parametrize(("height", "width"), [(90, 120), (1100, 1500), (2100, 2300)])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0, "keep_rgb": True}]
)
def test_jpeg_fast_path_matches_pillow(lesions, height, width, options):
    content = encode_jpeg(Image.fromarray(lesions.images[0]).resize((width, height)), **options)
    actual = parse_plain_jpeg(content + b"trailer").decode(512)
    np.testing.assert_array_equal(actual, decode_image(content, min_size=(256, 256)))


def test_jpeg_fast_path_rejects_rotated_cmyk_and_truncated_files(lesions):
    image = Image.fromarray(lesions.images[0])
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    valid_content = encode_jpeg(image, icc_profile=srgb_profile)
    assert parse_plain_jpeg(valid_content)
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation tag
    assert parse_plain_jpeg(encode_jpeg(image, exif=exif)) is None
    assert parse_plain_jpeg(encode_jpeg(image.convert("CMYK"))) is None
    assert parse_plain_jpeg(valid_content[:-200]) is None
    assert parse_plain_jpeg(valid_content[:30]) is None


@pytest.mark.parametrize("size", [(32, 48), (100, 64), (128, 160)])
def test_gpu_resize_matches_host_resize(jpeg_paths, size):
    jpeg_contents = [Path(path).read_bytes() for path in jpeg_paths[:4]]
    actual = CPU_DECODER.decode(jpeg_contents, {size})[size].numpy()
    expected = [resize_image(read_image(path), size) for path in jpeg_paths[:4]]
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.usefixtures("simulated_gpu")
def test_gpu_decodes_only_jpegs_that_no_host_job_needs(
    concat, jpeg_paths, paths, host_decode_counts
):
    png_paths = paths[:3]
    image_paths = [*jpeg_paths, *png_paths]
    expected = concat.fit_transform(image_paths).filter(regex="^(cnn|vit)")
    assert set(host_decode_counts) == set(image_paths)
    host_decode_counts.clear()
    concat.set_params(asurf="drop", cnn__cache=False, vit__cache=False)
    np.testing.assert_allclose(concat.transform(image_paths), expected, atol=0.02)
    assert set(host_decode_counts) == set(png_paths)


@pytest.mark.usefixtures("simulated_gpu")
def test_gpu_decoding_error_falls_back_to_host(cnn, jpeg_paths, host_decode_counts, monkeypatch):
    monkeypatch.setattr("torchvision.io.decode_jpeg", Mock(side_effect=RuntimeError("nvjpeg")))
    with pytest.warns(UserWarning, match="nvjpeg"):
        features = cnn.fit_transform(jpeg_paths)
    assert len(features) == len(host_decode_counts) == 20
