"""Use a Hugging Face vision model as a feature block. Requires the transformers package."""

from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from transformers import AutoModel

from skfuse import FeatureConcat, FusedClassifier, LesionMeasurer, ModuleEmbedder
from skfuse.datasets import make_lesions
from skfuse.model_selection import LesionKFold

dataset = make_lesions(60)
backbone = AutoModel.from_pretrained("facebook/dinov2-small")
blocks = [("dino", ModuleEmbedder(backbone, image_size=112)), ("measures", LesionMeasurer())]
model = make_pipeline(FeatureConcat(blocks), FusedClassifier())

fold_scores = cross_val_score(
    model,
    dataset.images,
    dataset.target,
    groups=dataset.groups,
    cv=LesionKFold(3),
    scoring="balanced_accuracy",
    error_score="raise",
)
print(f"Balanced accuracy on synthetic data: {fold_scores.mean():.2f}")
