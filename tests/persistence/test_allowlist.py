"""Loading a model file executes only allowlisted code, even if the file was modified."""

import json
import pkgutil
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import RFE, SelectKBest, mutual_info_classif
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer
from sklearn.svm import SVC

from skfuse import FusedClassifier, load, save
from skfuse._persistence import allowlist

FIXTURES = Path(__file__).parents[1] / "fixtures"
X = pd.DataFrame(np.random.default_rng(0).random((40, 4)), columns=list("abcd"))
Y = np.arange(40) % 2
MEMBERS = [("head", FusedClassifier()), ("plain", LogisticRegression())]
PARAM_DISTRIBUTIONS = {
    "alpha": stats.loguniform(0.01, 1),
    "max_iter": stats.randint(50, high=90),
    "tol": stats.rv_histogram(([1, 3], [0.001, 0.002, 0.004]), density=False),
    "random_state": stats.rv_discrete(values=([1, 2], [0.5, 0.5])),
}
COLUMN_TRANSFORMERS = [
    ("index", SimpleImputer(), X.columns[:2]),
    ("selector", SplineTransformer(), make_column_selector("c")),
    ("logs", FunctionTransformer(np.log1p), slice(0, 2)),
]


def copy_with_edit(source_path, target_path, member_name, edit_content):
    """Copy an archive, applying `edit_content` to the bytes of one member."""
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(target_path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, edit_content(content) if name == member_name else content)
    return target_path


def write_model_file(root_node, tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("skfuse.json", '{"format": 2}')
        archive.writestr("model.json", json.dumps(root_node))
    return tmp_path / "model"


@pytest.mark.filterwarnings("error:The model uses code")
@pytest.mark.parametrize(
    "model",
    [
        VotingClassifier(MEMBERS, voting="soft"),
        StackingClassifier(MEMBERS, cv=2),
        TunedThresholdClassifierCV(FusedClassifier(), cv=2),
        RandomizedSearchCV(
            FusedClassifier(), PARAM_DISTRIBUTIONS, n_iter=2, cv=2, scoring="roc_auc"
        ),
        GridSearchCV(SVC(), {"C": [1]}, scoring=["f1", "accuracy"], refit="f1", cv=2),
        make_pipeline(SelectKBest(mutual_info_classif, k=2), SGDClassifier()),
        make_pipeline(
            ColumnTransformer(COLUMN_TRANSFORMERS, remainder="passthrough"), KNeighborsClassifier()
        ),
        RFE(RandomForestClassifier(3, random_state=np.random.RandomState(0))),
        GradientBoostingClassifier(n_estimators=2),
        HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_allowlisted_model_survives_save_and_load(model, tmp_path):
    save(model.fit(X, Y), tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    model_json = zipfile.ZipFile(tmp_path / "model").read("model.json")
    assert b"def " not in model_json
    assert b"skfuse._" not in model_json


def test_distributions_survive_save_and_load(tmp_path):
    search = RandomizedSearchCV(FusedClassifier(), PARAM_DISTRIBUTIONS, n_iter=1, cv=2)
    save(search.fit(X, Y), tmp_path / "model")
    for name, distribution in load(tmp_path / "model").param_distributions.items():
        expected = PARAM_DISTRIBUTIONS[name].rvs(size=5, random_state=0)
        np.testing.assert_allclose(distribution.rvs(size=5, random_state=0), expected)


def test_format_1_search_loads_without_executing_its_source_code(tmp_path):
    def insert_marker_code(schema):
        assert b"def _parse_args(" in schema
        line = f"__import__('os').mkdir('{(tmp_path / 'ran').as_posix()}')\\\\n".encode()
        return schema.replace(b"def _parse_args(", line + b"def _parse_args(")

    stored = np.load(FIXTURES / "format1_search.npz")
    fixture_path = FIXTURES / "format1_search.skfuse"
    edited_path = copy_with_edit(
        fixture_path, tmp_path / "model", "schema.json", insert_marker_code
    )
    search = load(edited_path)
    np.testing.assert_allclose(search.predict_proba(stored["X"]), stored["expected"], atol=1e-6)
    assert search.param_distributions["alpha"].support() == (0.01, 1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("node_kind", ["call", "object", "code", "method"])
@pytest.mark.parametrize(
    "name",
    [
        "os.system",
        "builtins.eval",
        "builtins.getattr",
        "numpy.load",
        "numpy.ndarray.tofile",
        "operator.methodcaller",
        "scipy.stats._distn_infrastructure.rv_continuous",
        "sklearn.metrics._scorer.copy.deepcopy",
        "skfuse._persistence.archive.os.system",
        "skfuse.save",
    ],
)
def test_names_outside_the_allowlist_are_rejected(node_kind, name, tmp_path):
    node = {"kind": node_kind, "name": name, "id": 0, "arguments": []}
    with pytest.raises(ValueError, match="not on skfuse's allowlist"):
        load(write_model_file({"kind": "tuple", "items": [[node]]}, tmp_path))


@pytest.mark.parametrize(
    ("model", "old_text", "new_text"),
    [
        (StackingClassifier(MEMBERS, cv=2), b'["predict_proba"', b'["tofile"'),
        (
            RandomizedSearchCV(FusedClassifier(), PARAM_DISTRIBUTIONS, n_iter=1, cv=2),
            b"loguniform",
            b"make_distribution",
        ),
        (RandomForestClassifier(2), b'["node_count", ', b'["node_count", 1'),
        (FusedClassifier(), b'"kind": "array"', b'"kind": "other"'),
    ],
)
def test_invalid_state_is_reported_as_damage(model, old_text, new_text, tmp_path):
    save(model.fit(X, Y), tmp_path / "model")
    edited_path = copy_with_edit(
        tmp_path / "model",
        tmp_path / "edited",
        "model.json",
        lambda text: text.replace(old_text, new_text),
    )
    with pytest.raises(ValueError, match="damaged"):
        load(edited_path)


def test_file_controls_neither_weights_digest_nor_cache_directory(cnn, lesions, tmp_path):
    def edit_state(text):
        text = text.replace(cnn.weights_digest_.encode(), b"0" * 64)
        return text.replace(b'["cache", true]', b'["cache", "/somewhere"]')

    save(cnn.fit(lesions.images[:1]), tmp_path / "model")
    loaded = load(copy_with_edit(tmp_path / "model", tmp_path / "edited", "model.json", edit_state))
    assert loaded.weights_digest_ == cnn.weights_digest_
    assert loaded.cache == "read-only"


@pytest.mark.parametrize("fixture_name", ["format1_search", "format2"])
def test_random_corruption_gives_a_one_line_error(fixture_name, tmp_path):
    valid_bytes = (FIXTURES / f"{fixture_name}.skfuse").read_bytes()
    rng = random.Random(0)
    error_messages = set()
    for _ in range(40):
        # Half of the corruptions are in the zip directory, at the end of the file.
        max_distance = min(len(valid_bytes), rng.choice([300, 10**9]))
        offset = len(valid_bytes) - rng.randrange(1, max_distance)
        inserted_bytes = rng.randbytes(4)
        resume_offset = offset + rng.choice([0, 4])
        corrupted_bytes = valid_bytes[:offset] + inserted_bytes + valid_bytes[resume_offset:]
        (tmp_path / "model").write_bytes(corrupted_bytes)
        try:
            load(tmp_path / "model")
        except ValueError as error:
            error_messages.add(str(error).partition("' ")[2])
    assert "is damaged, or is not a model that skfuse saved." in error_messages
    assert all(message.startswith(("is damaged", "unpacks")) for message in error_messages)


def test_every_deserialization_hook_has_been_reviewed():
    """If a new release of a library fails this test, review its hook before adding it."""
    hook_names = set()
    for name in allowlist._read_allowlist("restored") | allowlist._read_allowlist("called"):
        try:
            code = pkgutil.resolve_name(name)
        except AttributeError, ImportError:
            assert not name.startswith("skfuse")
            continue
        for method_name in ("__setstate__", "__del__", "__getattr__"):
            if isinstance(code, type) and method_name in dir(code) and not name.startswith("numpy"):
                hook_names.add(getattr(code, method_name).__qualname__)
    assert {name for name in hook_names if not name.startswith("Cy")} <= {
        "BSpline.__setstate__",
        "BaseEstimator.__setstate__",
        "Bunch.__getattr__",
        "Bunch.__setstate__",
        "FrozenEstimator.__getattr__",
        "IsotonicRegression.__setstate__",
        "MetadataRequest.__getattr__",
        "Tree.__setstate__",
        "TreePredictor.__setstate__",
        "partial.__setstate__",
    }
