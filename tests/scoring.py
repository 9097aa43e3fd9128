"""Scoring a study in the reference directory with the script that comes with it."""

import json
import runpy
from dataclasses import replace

import wavelocus


def assert_within_limits(shared, name, limits, method="auto", study_file="study.yaml", case_count=None):
    """``limits`` are separated by spaces, as in ``mean_error_mm<=5``. Returns the findings."""
    scoring = runpy.run_path(shared / "recordings/score.py")
    study, truth = (
        wavelocus.load_study(shared / name / study_file),
        json.loads((shared / name / "truth.json").read_text()),
    )
    if case_count:
        truth["cases"] = truth["cases"][:case_count]
        study = replace(study, recordings=study.recordings.sel(case=[case["id"] for case in truth["cases"]]))
    cases = wavelocus.locate(study, method).cases
    metrics = scoring["score"](truth, {"cases": [case.to_json() for case in cases]})
    assert [limit for limit in limits.split() if not scoring["holds"](metrics, limit)] == [], metrics
    return cases
