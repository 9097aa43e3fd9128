import numpy as np

from wavelocus.configs.overrides import deep_merge, expand_dotted_keys
from wavelocus.learning.examples import concatenate_examples
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.training_plan import TrainingPlan

SETUP = ExperimentSuite.load("sparse-path").get_setup("sem-100")


def test_changes_index_lists_and_ignore_letter_case():
    base = {"data": [{"cases": 1, "seed": 2}], "training": {"batch_size": 3}}
    changed = deep_merge(base, expand_dotted_keys({"data.0.cases": 5, "Training.Batch-Size": 7}))
    assert changed == {"data": [{"cases": 5, "seed": 2}], "training": {"batch_size": 7}}


def test_specimens_split_cases_and_have_distinct_seeds():
    sets = TrainingPlan.from_profile("unet", SETUP, changes={"data": {0: {"cases": 10}}, "specimens": 3}).list_datasets(
        has_labeled=False
    )
    assert [data.cases for data in sets] == [4, 3, 3]
    assert len({data.seed for data in sets}) == len({data.settings["specimen"] for data in sets}) == 3


def test_quick_profile_trace_count_is_independent_of_path_count():
    traces = [
        paths
        * TrainingPlan.from_profile("unet", SETUP.model_copy(update={"paths": SETUP.paths * (paths // 6)}))
        .recipe.data[0]
        .cases
        for paths in (12, 120)
    ]
    assert traces[0] == traces[1]


def test_concatenated_examples_are_zero_padded():
    joined = concatenate_examples([{"x": np.ones((1, 2))}, {"x": np.ones((0, 3))}, {"x": np.full((1, 3), 2)}])
    np.testing.assert_array_equal(joined["x"], [[1, 1, 0], [2, 2, 2]])
