"""Match ASURF keypoints between an image and an affine warp of it, with OpenCV's matcher."""

import cv2
import numpy as np

from skfuse import HessianASURFExtractor
from skfuse.datasets import make_lesions

source_image = make_lesions(1, image_size=256).images[0]
rotation = cv2.getRotationMatrix2D(center=(128, 128), angle=30, scale=1)
warp = np.diag([1, 0.7]) @ rotation  # also compresses the y axis
target_image = cv2.warpAffine(source_image, warp, (256, 256))

extractor = HessianASURFExtractor(image_size=None)
source_keypoints, source_descriptors = extractor.detect_and_describe(source_image)
target_keypoints, target_descriptors = extractor.detect_and_describe(target_image)

matcher = cv2.BFMatcher(cv2.NORM_L2, crossCheck=True)
matches = matcher.match(source_descriptors, target_descriptors)
source_xy = source_keypoints.xy[[match.queryIdx for match in matches]]
target_xy = target_keypoints.xy[[match.trainIdx for match in matches]]

expected_xy = source_xy @ warp[:, :2].T + warp[:, 2]
errors = np.linalg.norm(expected_xy - target_xy, axis=1)
print(f"Fraction of {len(matches)} matches within 4 pixels: {np.mean(errors < 4):.2f}")
