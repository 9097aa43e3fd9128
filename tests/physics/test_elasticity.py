"""Specimens with layups and features, and their elastic layers."""

import numpy as np
import pytest

from wavelocus.configs.materials import PLIES, Material, Ply
from wavelocus.configs.study import SpecimenOnly
from wavelocus.errors import InputError
from wavelocus.physics.elasticity import get_layers

LAYUP = {"ply": "T300/5208", "ply_thickness_mm": 0.5, "angles_deg": [30, 90, 90, 0]}
TUBE = {"shape": "tube", "outer_diameter_mm": 60}
SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]


def parse_specimen(**fields):
    return SpecimenOnly.parse({"specimen": {"shape": "plate"} | fields}, origin="study").specimen


def test_laminate_layers_span_thickness_and_merge_equal_plies():
    for fields, half_mm in (({}, 1), ({"thickness_mm": 2.1}, 1.05)):
        layers = get_layers(parse_specimen(layup=LAYUP, **fields))
        faces = [(layer.bottom_mm, layer.top_mm) for layer in layers]
        np.testing.assert_allclose(faces, half_mm * np.array([(-1, -0.5), (-0.5, 0.5), (0.5, 1)]))


def test_rotated_ply_has_its_constants_along_its_fibres():
    layer = get_layers(parse_specimen(layup=LAYUP))[0]
    compliance = np.linalg.inv(layer.stiffness)
    along, across = (np.array([c * c, s * s, 0, 0, 0, c * s]) for c, s in ((0.75**0.5, 0.5), (-0.5, 0.75**0.5)))
    assert 1 / (along @ compliance @ along) == pytest.approx(181)
    assert 1 / (across @ compliance @ across) == pytest.approx(10.3)
    assert -181 * along @ compliance @ across == pytest.approx(0.28)
    shear = np.array([0, 0, 0, 0.5, 0.75**0.5, 0])
    assert 1 / (shear @ compliance @ shear) == pytest.approx(7.17)
    assert layer.density == 1.6


@pytest.mark.parametrize("fields", [{"thickness_mm": 4}, TUBE | {"wall_mm": 4}])
def test_metal_layer_gives_bulk_speeds(fields):
    specimen = parse_specimen(material="steel", **fields)
    [layer] = get_layers(specimen)
    assert (layer.bottom_mm, layer.top_mm, layer.density) == (-2, 2, 7.85)
    speeds_m_s = 1000 * np.sqrt(np.diag(layer.stiffness) / layer.density)
    assert speeds_m_s == pytest.approx(3 * [specimen.material.longitudinal_m_s] + 3 * [specimen.material.shear_m_s])
    assert 1 / np.linalg.inv(layer.stiffness)[0, 0] == pytest.approx(210)


def test_density_defaults_to_aluminium_or_steel():
    assert Material(longitudinal_m_s=6320, shear_m_s=3100).get_density_kg_m3() == 2700
    assert Material(longitudinal_m_s=5920, shear_m_s=3230).get_density_kg_m3() == 7850
    assert Material.from_elastic(70, 0.33, 2810).get_density_kg_m3() == 2810


@pytest.mark.parametrize("name", PLIES)
def test_named_ply_is_positive_definite(name):
    layer = get_layers(parse_specimen(layup=LAYUP | {"ply": name}))[0]
    assert np.linalg.eigvalsh(layer.stiffness).min() > 1


def test_specimen_round_trips_through_json():
    features = [
        {"Kind": "Hole", "at_mm": [5, 5], "diameter_mm": 2},
        {"kind": "cut-out", "outline_mm": SQUARE},
        {"kind": "stiffener", "outline_mm": SQUARE, "thickness_mm": 2},
    ]
    plate = parse_specimen(layup=LAYUP, features=features)
    assert [feature.kind for feature in plate.features] == ["hole", "cutout", "stiffener"]
    assert type(plate).model_validate_json(plate.model_dump_json()) == plate


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"thickness_mm": 2}, r"specimen.material \(or layup\): is required"),
        ({"material": "steel"}, "specimen.thickness_mm: is required"),
        (TUBE | {"material": "steel"}, "specimen.wall_mm: is required"),
        (TUBE | {"wall_mm": 2}, "specimen.material: is required"),
        ({"shape": "block"}, "specimen.shape"),
        (TUBE | {"features": [{"kind": "wled", "at_mm": 5}]}, r"features\[1\]: unknown kind 'wled'.*weld, support"),
        ({"features": [{"kind": "weld", "at_mm": 5}]}, "hole, cutout, stiffener"),
        ({"features": [{"kind": "hole", "at_mm": [5, 5]}]}, "diameter_mm: is missing"),
        ({"features": [{"kind": "cutout", "outline_mm": [[0, 0], [1, 1], [1, 0], [0, 1]]}]}, "encloses no area"),
        ({"y_mm": [20, 90], "features": [{"kind": "cutout", "outline_mm": SQUARE}]}, "outside the plate.* in y"),
        ({"layup": LAYUP, "thickness_mm": 4}, "thickness_mm: is 4, but .* add up to 2 mm"),
        ({"layup": LAYUP, "material": "steel"}, "not both"),
        ({"layup": LAYUP | {"ply": "im7-8525"}}, "Did you mean 'im7-8552'"),
        ({"layup": LAYUP | {"angles_deg": []}}, "angles_deg"),
        ({"layup": LAYUP | {"ply": dict(zip(Ply.model_fields, (9, 140, 5, 0.3, 0.4, 1600), strict=True))}}, "swapped"),
    ],
)
def test_invalid_specimen_error_names_cause(fields, message):
    with pytest.raises(InputError, match=message):
        get_layers(parse_specimen(**fields))
