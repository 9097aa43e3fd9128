import tempfile
from contextlib import ExitStack

import pytest

from wavelocus import InputError
from wavelocus.learning.devices import lock_gpu


@pytest.fixture
def claim_gpu(tmp_path, monkeypatch):
    """Lock one of the GPUs that a process sees, each named by a letter, until the test ends."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with ExitStack() as stack:
        yield lambda visible, group=None: visible[stack.enter_context(lock_gpu(visible, group))]


def test_trainings_spread_over_gpus(claim_gpu):
    with lock_gpu("ab"):
        pass
    assert [claim_gpu("ab") for _ in range(5)] == list("ababa")


@pytest.mark.parametrize(
    "masks", [["abc"] * 3, ["abc", "bca", "cab"], ["a", "b", "c"]], ids=["same", "rotated", "single"]
)
def test_ranks_get_distinct_gpus_under_any_mask(claim_gpu, masks):
    claim_gpu("abc")
    assert [claim_gpu(mask, "group") for mask in masks] == list("abc")
    with pytest.raises(InputError, match="Lower --ranks"):
        claim_gpu(masks[0], "group")
