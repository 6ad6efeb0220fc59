"""Draw the README's overview.jpg from synthetic images: python docs/draw_overview.py."""

from pathlib import Path

from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import skfuse
from skfuse.datasets import make_lesions
from skfuse.plotting import BlockShareDisplay, HeatMapDisplay, KeypointDisplay, MaskDisplay

dataset = make_lesions(64, image_size=(192, 256))
test_image = dataset.images[0]
is_training = dataset.groups != dataset.groups[0]
training_images = dataset.images[is_training]

asurf = skfuse.HessianASURFExtractor()
blocks = [("cnn", skfuse.CNNEmbedder()), ("vit", skfuse.ViTEmbedder()), ("asurf", asurf)]
classifier = make_pipeline(skfuse.FeatureConcat(blocks), skfuse.FusedClassifier())
classifier.fit(training_images, dataset.target[is_training])
segmenter = skfuse.HybridSegmenter(image_size=(96, 128), n_epochs=5)
segmenter.fit(training_images, dataset.masks[is_training])

figure = Figure(figsize=(12, 2.7), layout="constrained")
axes = figure.subplots(1, 4)
KeypointDisplay.from_estimator(asurf, test_image, ax=axes[0])
MaskDisplay.from_estimator(segmenter, test_image, dataset.masks[0], ax=axes[1])
HeatMapDisplay.from_estimator(classifier, test_image, ax=axes[2])
BlockShareDisplay.from_estimator(classifier, test_image, ax=axes[3])
axes[0].set_title("Affine keypoints")
axes[1].set_title("Predicted and true mask")
figure.savefig(Path(__file__).with_name("overview.jpg"), dpi=110, pil_kwargs={"quality": 88})
