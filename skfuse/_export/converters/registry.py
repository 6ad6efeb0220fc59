"""The table of supported estimators.

To support another, write a function of (context, estimator, X) that returns the estimator's output
as tensors, add it to `CONVERTERS`, and compare it with the estimator in tests/export.
"""

import imblearn.pipeline
from sklearn import compose, decomposition, ensemble, impute, linear_model, pipeline, preprocessing

from ... import pipeline as skfuse_pipeline
from ..._embedding.module_embedder import ModuleEmbedder
from ..._embedding.timm_embedders import CNNEmbedder, ViTEmbedder
from ..._fusion.classifier import FusedClassifier
from ..._fusion.concat import FeatureConcat
from ..._preprocessing.preprocessor import ImagePreprocessor
from ..._preprocessing.tabular import TabularEncoder
from ..._screening.detector import FamiliarityCheck
from ..._segmentation.cropper import LesionCropper
from ..._tuning.classifier import FineTunedClassifier
from ...evaluation._calibration.classifier import CalibratedClassifier
from ..context import Converter
from . import calibration, composition, detector, heads, images, scikit_learn, tabular

CONVERTERS: dict[type, Converter] = {
    CNNEmbedder: images.convert_embedder,
    ViTEmbedder: images.convert_embedder,
    ModuleEmbedder: images.convert_embedder,
    LesionCropper: images.convert_cropper,
    ImagePreprocessor: images.convert_preprocessor,
    TabularEncoder: tabular.convert_tabular_encoder,
    FamiliarityCheck: detector.convert_detector,
    FusedClassifier: heads.convert_fused_classifier,
    FineTunedClassifier: heads.convert_tuned_classifier,
    CalibratedClassifier: calibration.convert_calibrator,
    FeatureConcat: composition.convert_feature_union,
    pipeline.FeatureUnion: composition.convert_feature_union,
    pipeline.Pipeline: composition.convert_pipeline,
    imblearn.pipeline.Pipeline: composition.convert_pipeline,
    skfuse_pipeline.Pipeline: composition.convert_pipeline,
    ensemble.VotingClassifier: composition.convert_vote,
    skfuse_pipeline.VotingClassifier: composition.convert_vote,
    compose.ColumnTransformer: composition.convert_column_transformer,
    preprocessing.FunctionTransformer: composition.convert_function_transformer,
    preprocessing.StandardScaler: scikit_learn.convert_scaler,
    preprocessing.OneHotEncoder: scikit_learn.convert_one_hot_encoder,
    impute.SimpleImputer: scikit_learn.convert_imputer,
    decomposition.PCA: scikit_learn.convert_pca,
    linear_model.LogisticRegression: scikit_learn.convert_logistic_regression,
}
