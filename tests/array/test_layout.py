import numpy as np
import pytest

from tests.array.helpers import PAPER_ROW, make_block_setup, make_ring_positions, make_setup
from wavelocus.families.array.layout import Layout
from wavelocus.methods.selection import select_family, select_method

WHOLE_PLATE = {"specimen": {"x_mm": (0, 500), "y_mm": (0, 500)}, "region": {"x_mm": None, "y_mm": None}}
ARRAYS = {
    "the paper's row": make_setup(),
    "a slanting row on a whole plate": make_setup(
        [(100 + 20 * n, 50 + 9 * n) for n in range(8)], "half", **WHOLE_PLATE
    ),
    "an arc before the region": make_setup([(90 * np.sin(a), 90 - 90 * np.cos(a)) for a in np.linspace(-1, 1, 7)]),
    "a small ring in mid-plate": make_setup(make_ring_positions(12, 20, (250, 250)), "half", **WHOLE_PLATE),
    "a close square": make_setup(
        [(250 + 8 * x, 250 + 8 * y) for x in range(3) for y in range(3)], "full", **WHOLE_PLATE
    ),
    "a block": make_block_setup(),
}
NETWORKS = {
    **{
        f"{n} round a plate": make_setup(make_ring_positions(n, 200, (250, 250)), "half", **WHOLE_PLATE)
        for n in (4, 5, 8, 12)
    },
    "12 round a small region": make_setup(
        make_ring_positions(12, 80, (0, 150)), "full", region={"x_mm": (-40, 40), "y_mm": (110, 190)}
    ),
    "a grid of 9": make_setup([(x, y) for x in (100, 250, 400) for y in (100, 250, 400)], "half", **WHOLE_PLATE),
    "two rows of 4": make_setup([(x, y) for x in (100, 200, 300, 400) for y in (180, 320)], "half", **WHOLE_PLATE),
    "5 in a corner": make_setup([(30, 30), (180, 40), (40, 170), (190, 190), (100, 110)], "half", **WHOLE_PLATE),
    "8 at a low frequency": make_setup(
        make_ring_positions(8, 100, (250, 250)), "half", excitation={"frequency_khz": 30}, **WHOLE_PLATE
    ),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_auto_selects_mvdr_for_array(name):
    assert select_method("auto", ARRAYS[name]).name == "mvdr"


@pytest.mark.parametrize("name", NETWORKS)
def test_auto_selects_plate_family_for_sparse_network(name):
    assert select_family(NETWORKS[name]).name == "plate"


def test_channels_are_ordered_along_axis():
    setup = make_setup([PAPER_ROW[index] for index in (3, 8, 0, 5, 4, 1, 7, 2, 6)])
    paths, channels = Layout(setup).assign_channels()
    x_mm = setup.positions_mm[setup.pairs[paths[np.argsort(channels)], 1], 0]
    assert (np.diff(x_mm) > 0).all()


@pytest.mark.parametrize(
    ("paths", "channel_count", "path_count"), [("middle", 8, 1), ("one receiver", 8, 1), ("full", 9, 9)]
)
def test_channels_have_equal_path_counts(paths, channel_count, path_count):
    assert np.bincount(Layout(make_setup(paths=paths)).assign_channels()[1]).tolist() == [path_count] * channel_count


def test_half_matrix_is_completed_by_reciprocity():
    assert np.bincount(Layout(make_setup(paths="half")).assign_channels()[1]).tolist() == [8] * 9


def test_hann_apodization_equals_hann_window():
    weights = Layout(make_setup([(10 * x, 0) for x in range(9)], "full")).compute_apodization("hann").reshape(9, 9)
    window = np.cos(np.pi * np.arange(-4, 5) / 9) ** 2
    np.testing.assert_allclose(weights, np.outer(window, window), atol=0.01)
