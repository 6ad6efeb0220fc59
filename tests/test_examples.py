"""The scripts in examples/, each of which prints a score as its last word."""

import runpy
from pathlib import Path

import pytest

EXAMPLE_PATHS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("example_path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_scores_better_than_random(example_path, pretrained, capsys):
    runpy.run_path(str(example_path), run_name="__main__")
    score = float(capsys.readouterr().out.split()[-1])
    assert score > 0.4
