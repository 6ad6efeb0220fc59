"""Oversample the minority classes with augmented images, and then with imbalanced-learn's SMOTE."""

from imblearn.over_sampling import SMOTE

from skfuse import CNNEmbedder, FusedClassifier, ImageAugmenter
from skfuse.datasets import make_lesions
from skfuse.evaluation import evaluate
from skfuse.pipeline import Pipeline

dataset = make_lesions(90)
model = Pipeline(
    [
        ("augmenter", ImageAugmenter()),
        ("cnn", CNNEmbedder()),
        ("smote", SMOTE(random_state=0)),
        ("clf", FusedClassifier()),
    ]
)
result = evaluate(model, dataset.images, dataset.target, groups=dataset.groups, cv=3)

print("Sensitivity on synthetic data:")
print(result.scores.loc["sensitivity"].round(2))
print(f"Balanced accuracy: {result.scores['estimate']['balanced_accuracy', '']:.2f}")
