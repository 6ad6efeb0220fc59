"""Train a segmenter on one data set, and use it to crop and classify the images of another."""

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skfuse import CNNEmbedder, FusedClassifier, HybridSegmenter, LesionCropper
from skfuse.datasets import make_lesions
from skfuse.model_selection import LesionKFold

segmentation_set = make_lesions(48, random_state=1)
classification_set = make_lesions(90)

# Small images, a shallow transformer and few epochs keep the example fast.
segmenter = HybridSegmenter(image_size=(48, 64), vit_depth=2, n_epochs=6)
segmenter.fit(segmentation_set.images, segmentation_set.masks)
jaccard = segmenter.score(classification_set.images, classification_set.masks)
print(f"Jaccard index on synthetic data: {jaccard:.2f}")

# FrozenEstimator keeps cross-validation from refitting the segmenter.
cropper = LesionCropper(FrozenEstimator(segmenter))
model = make_pipeline(cropper, CNNEmbedder(), FusedClassifier())
fold_scores = cross_val_score(
    model,
    classification_set.images,
    classification_set.target,
    groups=classification_set.groups,
    cv=LesionKFold(3),
    scoring="balanced_accuracy",
)
print(f"Balanced accuracy: {fold_scores.mean():.2f}")
