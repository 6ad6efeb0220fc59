"""Classical preprocessing of dermoscopy images."""

from typing import Self

import numpy as np
from sklearn.utils import Tags

from .._images.references import Operation, as_refs, to_object_array
from .._utils.base import ImageTransformer
from .._utils.typing import Samples
from .._utils.validation import check_choice, check_flag, check_int
from .filters import COLOR_SPACES, ConvertColors, EnhanceContrast, RemoveHair, ShadesOfGray, Shrink
from .lazy_output import LazyOutputMixin


class ImagePreprocessor(LazyOutputMixin, ImageTransformer):
    """Preprocess images: hair removal, color constancy, contrast enhancement, color conversion.

    The operations run in the order of the parameters, and lazily: only when a later estimator
    needs the pixels. All are disabled by default. They may lower accuracy, so select them with
    a hyperparameter search.

    Parameters
    ----------
    max_side : int or None, default=None
        Downscale images whose longer side exceeds this number of pixels, which bounds the cost
        of the other operations. Use None before a segmenter, whose masks have the original size.
    remove_hair : bool, default=False
        Whether to inpaint long, thin, dark structures.
    color_constancy : bool, default=False
        Whether to correct the color of the illuminant, by the Shades of Gray method.
    enhance_contrast : bool, default=False
        Whether to apply contrast-limited adaptive histogram equalization to the lightness.
    color_space : {"rgb", "hsv", "lab", "luv"}, default="rgb"
        The color space of the output, with each channel from 0 to 255. Pretrained networks
        expect RGB.

    Examples
    --------
    >>> from skfuse.io import read_image
    >>> tinted = np.full((1, 8, 8, 3), (200, 100, 100), dtype=np.uint8)
    >>> read_image(ImagePreprocessor(color_constancy=True).fit_transform(tinted)[0])[0, 0]
    array([141, 141, 141], dtype=uint8)
    """

    def __init__(
        self,
        *,
        max_side: int | None = None,
        remove_hair: bool = False,
        color_constancy: bool = False,
        enhance_contrast: bool = False,
        color_space: str = "rgb",
    ) -> None:
        self.max_side = max_side
        self.remove_hair = remove_hair
        self.color_constancy = color_constancy
        self.enhance_contrast = enhance_contrast
        self.color_space = color_space

    def fit(self, X: Samples, y: object = None) -> Self:
        """Validate the parameters. This transformer is stateless.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.
        y : None
            Ignored.

        Returns
        -------
        self
            The preprocessor.
        """
        as_refs(X)
        self._make_operations()
        return self

    def transform(self, X: Samples) -> np.ndarray:
        """Attach the operations to each image, without decoding it.

        Parameters
        ----------
        X : sequence of n_samples images
            Paths, PIL images or arrays.

        Returns
        -------
        ndarray of shape (n_samples,), object
            Lazy images, for other skfuse estimators or `skfuse.io.read_image`.
        """
        operations = self._make_operations()
        image_refs = as_refs(X)
        return to_object_array(image_ref.with_operations(*operations) for image_ref in image_refs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _make_operations(self) -> list[Operation]:
        operations: list[Operation] = []
        if self.max_side is not None:
            operations.append(Shrink(check_int("max_side", self.max_side)))
        if check_flag("remove_hair", self.remove_hair):
            operations.append(RemoveHair())
        if check_flag("color_constancy", self.color_constancy):
            operations.append(ShadesOfGray())
        if check_flag("enhance_contrast", self.enhance_contrast):
            operations.append(EnhanceContrast())
        check_choice("color_space", self.color_space, ("rgb", *COLOR_SPACES))
        if self.color_space != "rgb":
            operations.append(ConvertColors(self.color_space))
        return operations
