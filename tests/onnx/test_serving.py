import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skfuse import HybridSegmenter, make_classifier, save
from skfuse._parallel.mapping import map_in_threads
from skfuse._parallel.thread_limits import get_core_count, make_thread_initializer

PREDICT_SCRIPT = """
import sys
from skfuse._cli.main import main
main(["predict", *sys.argv[1:]])
print(sorted({"timm", "torch"} & sys.modules.keys()))
"""
FORK_SCRIPT = """
import os, numpy, skfuse
segmenter = skfuse.HybridSegmenter.pretrained(device="cpu", cache=False)
images = [numpy.zeros((8, 8, 3), numpy.uint8)]
[expected] = segmenter.predict_proba(images)
if os.fork() == 0:
    print(numpy.allclose(segmenter.predict_proba(images)[0], expected))
else:
    print(os.wait()[1])
"""


def run_script(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | variables, timeout=300)


@pytest.fixture(scope="module")
def bundled_segmenter():
    return HybridSegmenter.pretrained(device="cpu", cache=False)


def test_predict_command_imports_neither_torch_nor_timm(pretrained, lesions, paths, tmp_path):
    model = make_classifier("fast", exportable=True).fit(lesions.images[:6], ["mel", "nv"] * 3)
    save(model, tmp_path / "model.skfuse")
    arguments = [tmp_path / "model.skfuse", paths[-1], "-o", tmp_path / "predictions.csv"]
    output = run_script(PREDICT_SCRIPT, *arguments, CUDA_VISIBLE_DEVICES="")
    assert "Wrote 1 of 1" in output
    assert output.endswith("[]\n")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_predicts_and_exits():
    assert run_script(FORK_SCRIPT, OMP_NUM_THREADS="2") == "True\n0\n"


def test_concurrent_requests_match_one_batch(bundled_segmenter, lesions):
    expected = bundled_segmenter.predict_proba(lesions.images[:4])
    requests = [[image] for image in lesions.images[:4]]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(bundled_segmenter.predict_proba, requests))
    np.testing.assert_allclose([response[0] for response in responses], list(expected), atol=1e-5)


def test_estimator_can_be_pickled_after_a_request(bundled_segmenter, lesions):
    [expected] = bundled_segmenter.predict(lesions.images[:1])
    [actual] = pickle.loads(pickle.dumps(bundled_segmenter)).predict(lesions.images[:1])
    np.testing.assert_array_equal(actual, expected)


def test_pool_threads_divide_the_cores(monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 8)
    initializer = make_thread_initializer(4)
    core_counts = map_in_threads(lambda _: get_core_count(), range(4), 4, initializer=initializer)
    assert list(core_counts) == [2] * 4
