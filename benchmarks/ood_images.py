"""Out-of-distribution images without a lesion: blank frames, noise and natural images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_images

IMAGE_SIZE = 224
CROPS_PER_IMAGE = 8
GRAY_LEVELS = (0, 32, 64, 128, 192, 224, 255)
SKIN_COLORS = [(255, 224, 196), (236, 188, 180), (224, 172, 150), (198, 134, 110), (141, 85, 60)]
# Natural images that are installed with scikit-image.
SKIMAGE_NAMES = "astronaut brick camera chelsea clock coffee coins grass gravel page rocket text"


def iter_blank_frames(rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield uniform gray and skin-colored images, without and with sensor noise."""
    gray_colors = [(level, level, level) for level in GRAY_LEVELS]
    for color in [*gray_colors, *SKIN_COLORS]:
        for noise_std in (0, 2):
            yield color + rng.normal(0, noise_std, (IMAGE_SIZE, IMAGE_SIZE, 3))


def iter_noise_images(rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield uniform and Gaussian noise, in color and in gray, without and with blur."""
    rgb_shape = (IMAGE_SIZE, IMAGE_SIZE, 3)
    for channel_count in (3, 1, 3, 1):
        shape = (IMAGE_SIZE, IMAGE_SIZE, channel_count)
        yield np.broadcast_to(rng.uniform(0, 255, shape), rgb_shape)
        for blur_sigma, noise_std in [(0, 20), (0, 60), (1, 40), (3, 40), (8, 40)]:
            noise = gaussian_filter(rng.normal(size=shape), (blur_sigma, blur_sigma, 0))
            yield np.broadcast_to(128 + noise_std * noise / noise.std(), rgb_shape)


def load_natural_images(data_directory: Path) -> list[np.ndarray]:
    """Return the samples of scikit-image and scikit-learn, and the graffiti images, in RGB."""
    arrays = [getattr(skimage.data, name)() for name in SKIMAGE_NAMES.split()]
    arrays.append(skimage.data.stereo_motorcycle()[0])
    arrays.extend(load_sample_images().images)
    images = [Image.fromarray(array) for array in arrays]
    images.extend(Image.open(path) for path in sorted(data_directory.glob("graf/*.png")))
    return [np.asarray(image.convert("RGB")) for image in images]


def iter_random_crops(image: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield crops with 30% to 70% of the height and the width of `image`."""
    image_size = np.array(image.shape[:2])
    for scale in rng.uniform(0.3, 0.7, CROPS_PER_IMAGE):
        height, width = (scale * image_size).astype(int)
        top, left = rng.integers(image_size - (height, width))
        yield image[top : top + height, left : left + width]


def make_ood_images(data_directory: Path, seed: int) -> dict[str, list[np.ndarray]]:
    """Return uint8 images by category. Even and odd seeds use disjoint natural images."""
    rng = np.random.default_rng(seed)
    blank_frames = list(iter_blank_frames(rng))
    noise_images = list(iter_noise_images(rng))
    natural_images = load_natural_images(data_directory)[seed % 2 :: 2]
    crops = [crop for image in natural_images for crop in iter_random_crops(image, rng)]
    images_by_category = {
        "Blank frames": blank_frames,
        "Noise": noise_images,
        "Natural images and crops": [*natural_images, *crops],
    }
    return {
        category: [image.clip(0, 255).round().astype(np.uint8) for image in images]
        for category, images in images_by_category.items()
    }
