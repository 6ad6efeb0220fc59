"""Search over fusions and blocks. With the cache, each network embeds each image only once."""

from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from skfuse import CNNEmbedder, FeatureConcat, FusedClassifier, HessianASURFExtractor, ViTEmbedder
from skfuse.datasets import make_lesions
from skfuse.model_selection import LesionKFold

dataset = make_lesions(90)
blocks = [("cnn", CNNEmbedder()), ("vit", ViTEmbedder()), ("asurf", HessianASURFExtractor())]
model = Pipeline([("features", FeatureConcat(blocks)), ("clf", FusedClassifier())])
param_grid = {
    "clf__fusion": ["concat", "late"],
    "features__asurf": [HessianASURFExtractor(), "drop"],
}
search = GridSearchCV(model, param_grid, cv=LesionKFold(3), scoring="balanced_accuracy")
search.fit(dataset.images, dataset.target, groups=dataset.groups)

print("Best parameters on synthetic data:", search.best_params_)
print("Block weights:", search.best_estimator_["clf"].block_weights_)
print(f"Balanced accuracy: {search.best_score_:.2f}")
