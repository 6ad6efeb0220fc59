"""Fine-tune all layers of the CNN, and score it on held-out lesions."""

from sklearn.metrics import balanced_accuracy_score

from skfuse import CNNEmbedder, FineTunedClassifier
from skfuse.datasets import make_lesions
from skfuse.model_selection import lesion_train_test_split

dataset = make_lesions(160)
X_train, X_test, y_train, y_test = lesion_train_test_split(
    dataset.images, dataset.target, groups=dataset.groups, stratify=dataset.target
)
# Small images and few epochs keep the example fast.
model = FineTunedClassifier(CNNEmbedder(image_size=64), n_epochs=3)
model.fit(X_train, y_train)

epoch_losses = [round(epoch_record["loss"], 2) for epoch_record in model.history_]
print("Loss by epoch on synthetic data:", epoch_losses)
print(f"Balanced accuracy: {balanced_accuracy_score(y_test, model.predict(X_test)):.2f}")
