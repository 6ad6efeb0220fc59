"""The stored form of training fingerprints, and matching against it."""

import numpy as np
import pytest

from skfuse._duplicates import fingerprints
from skfuse._duplicates.fingerprints import make_fingerprint, match_fingerprints, merge_fingerprints
from skfuse._duplicates.perceptual_hash import compute_sketch
from skfuse._utils.hashing import compute_digest
from skfuse.datasets import make_lesions


@pytest.fixture(scope="module")
def sketches():
    images = make_lesions(40, image_size=(48, 64)).images
    return np.stack([compute_sketch(image) for image in images])


def make_table(sketches):
    rows = [
        make_fingerprint(compute_digest(sketch), compute_digest([sketch]), sketch)
        for sketch in sketches
    ]
    return merge_fingerprints(*rows)


def test_perceptual_hash_matches_saved_models():
    rows, columns, channels = np.indices((48, 64, 3))
    pixels = ((rows**2 + 3 * rows * columns + 40 * channels) // 7 % 256).astype(np.uint8)
    [actual] = make_fingerprint("1", None, compute_sketch(pixels))["perceptual_hash"]
    expected = bytes.fromhex("93c71871c30e2c1e19c39e38f12291cd3961c789949d4bca9c78cd855c56dca1")
    differing_bits = np.bitwise_count(actual ^ np.frombuffer(expected, np.uint8)).sum()
    assert differing_bits <= 2  # rounding may flip a projection that is near zero


def test_table_has_48_bytes_for_each_image(sketches):
    assert make_table(sketches).nbytes == 48 * len(sketches)


def test_table_does_not_depend_on_sample_order_or_repeats(sketches):
    assert make_table([*sketches[::-1], *sketches[:5]]) is make_table(sketches)


@pytest.mark.parametrize("step", [1, -1])
def test_merge_keeps_the_complete_row_of_a_file(sketches, step):
    complete_table = make_table(sketches)
    digests_only = np.zeros_like(complete_table)
    digests_only["file_digest"] = complete_table["file_digest"]
    merged_table = merge_fingerprints(*[complete_table, digests_only][::step])
    np.testing.assert_array_equal(merged_table, complete_table)


def test_matching_spans_blocks(sketches, monkeypatch):
    monkeypatch.setattr(fingerprints, "_QUERY_BLOCK_SIZE", 7)
    monkeypatch.setattr(fingerprints, "_HASH_BLOCK_SIZE", 3)
    unknown_digests = np.ones((len(sketches), 2), np.uint64)
    table = make_table(sketches[::2])
    is_match = match_fingerprints(table, unknown_digests, sketches, find_copies=True)
    assert is_match.tolist() == [True, False] * 20
