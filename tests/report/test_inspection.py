import csv
import doctest
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from playwright.sync_api import sync_playwright

import wavelocus
from wavelocus.configs.examples import write_example
from wavelocus.errors import InputError
from wavelocus.findings import Finding, PointDefect
from wavelocus.report import accumulator, inspection, maps, svg

UNSAFE_IDS = ['=HYPERLINK("x")', "../<img src=x onerror=alert(1)>", r"$\frac{$ {{ 1 }} 板"]
SENSORS = {"1": "<b>1</b>", "2": r"$\nothing$", "3": "3", "4": "4", "5": "5"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A damaged, an undamaged and an all-NaN case, with ids and sensor names that need escaping."""
    example = wavelocus.load_study(write_example("plate", tmp_path_factory.mktemp("example")))
    damaged, undamaged = example.recordings.waveform[0].values, example.baseline.waveform[0].values
    setup = example.setup
    study = wavelocus.make_study(
        [damaged, undamaged, np.full_like(undamaged, np.nan)],
        undamaged,
        paths=[(SENSORS[source], SENSORS[receiver]) for source, receiver in setup.paths],
        sample_rate_mhz=1 / setup.sampling.step_us,
        start_us=setup.sampling.start_us,
        specimen=setup.specimen.model_dump(),
        sensors_mm={SENSORS[name]: position for name, position in setup.sensors_mm.items()},
        excitation=setup.excitation.model_dump(),
        region={"step_mm": 2},
    )
    return replace(study, recordings=study.recordings.assign_coords(case=np.array(UNSAFE_IDS, dtype=object)))


@pytest.fixture(scope="module")
def result(study):
    return wavelocus.locate(study, "weighted")


def select_cases(result, rows, ids=None):
    cases = [replace(result.cases[row], id=ids[n]) if ids else result.cases[row] for n, row in enumerate(rows)]
    return replace(
        result, cases=cases, features=result.features.isel(case=rows), imaging=result.imaging.isel(case=rows)
    )


@pytest.fixture(scope="module")
def output_directory(result, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report") / "out"
    wavelocus.write_report(
        [select_cases(result, [0]), select_cases(result, [1, 2])], output_directory, subject="<i>rig</i>"
    )
    return output_directory


def test_case_ids_do_not_affect_file_names(output_directory):
    assert [file.name for file in output_directory.parent.iterdir()] == ["out"]
    assert sorted(file.name for file in output_directory.glob("[!.]*")) == [
        *("case-1.png", "case-2.png", "case-3.png", "damage-index.png"),
        *("findings.csv", "images.nc", "overview.png", "report.html"),
    ]


def test_findings_csv_lists_all_cases_and_escapes_formulas(output_directory, result):
    with (output_directory / "findings.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = [("'" + UNSAFE_IDS[0], "yes"), (UNSAFE_IDS[1], "no"), (UNSAFE_IDS[2], "unknown")]
    assert [(row["case"], row["damage"]) for row in rows] == expected
    assert float(rows[0]["x_mm"]) == pytest.approx(result.cases[0].defects[0].x_mm, abs=0.005)
    assert rows[2]["warnings"]


def test_images_netcdf_contains_all_blocks(output_directory, result):
    stored = xr.load_dataset(output_directory / "images.nc")
    assert stored["case"].values.tolist() == UNSAFE_IDS
    assert (stored["x"].attrs["units"], stored["source"].values[0]) == ("mm", SENSORS["1"])
    for name in ("image", "path_weight"):
        np.testing.assert_allclose(stored[name], result.imaging[name], rtol=1e-6, atol=1e-30)


def test_report_renders_in_browser(output_directory, result):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
        requests, console_messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto((output_directory / "report.html").as_uri())

        assert page.inner_text("h1") == "Damage found in 1 of 3 cases; 1 could not be judged"
        assert "<i>rig</i>" in page.inner_text("header")
        assert page.locator("td a").all_inner_texts() == UNSAFE_IDS
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1600] * 5
        assert page.evaluate("[...document.querySelectorAll('a')].every(a => document.querySelector(a.hash))")

        page.click("#case-1 summary")
        panels = page.locator("#case-1 .path")
        assert panels.count() == 6
        assert panels.first.locator("h4").inner_text() == f"{SENSORS['1']} → {SENSORS['2']}"
        assert f"{result.imaging['path_weight'][0, 0]:.2f}" in panels.first.inner_text()
        assert page.locator("#case-3 .path .badge").count() == 6

        # The circle is centred on the defect, with y upwards.
        plate, circle = (panels.first.locator(name).bounding_box() for name in ("image", ".defect"))
        x_mm = 300 * (circle["x"] + circle["width"] / 2 - plate["x"]) / plate["width"]
        sensors = panels.first.locator(".ray").bounding_box()
        y_mm = 500 * (1 - (sensors["y"] + sensors["height"] / 2 - plate["y"]) / plate["height"])
        assert (x_mm, y_mm) == pytest.approx((result.cases[0].defects[0].x_mm, (280 + 378) / 2), abs=3)

        for width in (1200, 380):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in requests if not url.startswith("data:")] == [(output_directory / "report.html").as_uri()]
        assert console_messages == []


def test_page_size_and_memory_are_bounded(result, tmp_path, monkeypatch):
    monkeypatch.setattr(accumulator, "MAX_DETAILED_CASES", 1)
    monkeypatch.setattr(accumulator, "MAX_THUMBNAILS", 3)
    monkeypatch.setattr(inspection, "MAX_LISTED_CASES", 5)
    images = []

    def generate_blocks():
        for first in range(0, 40, 4):
            block = select_cases(result, [1, 0 if first == 20 else 1, 1, 1], [f"id{first + row}" for row in range(4)])
            images.append(weakref.ref(block.imaging["image"].values))
            yield block
            assert sum(image() is not None for image in images) <= 2

    page = wavelocus.write_report(generate_blocks(), tmp_path).read_text(encoding="utf-8")
    assert [file.name for file in tmp_path.glob("case-*")] == ["case-22.png"]
    assert (page.count("<figure class="), page.count('class="badge')) == (3, 5)
    assert '<a href="#case-22">id21</a>' in page
    assert len((tmp_path / "findings.csv").read_text().splitlines()) == 41


def test_inconclusive_case_is_not_reported_as_undamaged(result, tmp_path):
    page = wavelocus.write_report(select_cases(result, [2]), tmp_path).read_text(encoding="utf-8")
    assert "<h1>This case could not be judged</h1>" in page
    assert "no damage" not in page.lower()


def test_unresolved_position_is_reported_without_close_up(result, tmp_path, monkeypatch):
    monkeypatch.setattr(maps, "_draw_close_up", lambda *_: pytest.fail("a close-up was drawn"))
    case = select_cases(result, [0])
    finding = replace(case.cases[0], defects=(PointDefect(150, 250, 280),))
    imaging = case.imaging.assign(image=xr.ones_like(case.images))
    page = wavelocus.write_report(replace(case, cases=[finding], imaging=imaging), tmp_path).read_text(encoding="utf-8")
    assert "<h1>Damage found: 1 defect</h1>" in page
    assert "The defect is not localised: its 95 % region has a radius of 280 mm" in page
    assert "The image is uniform" in page


def test_write_report_rejects_empty_results(tmp_path):
    with pytest.raises(InputError, match="results holds no case"):
        wavelocus.write_report([], tmp_path)


def test_write_report_docstring_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(wavelocus.write_report, globs={})
    assert doctest.DocTestRunner().run(example).failed == 0


def test_priority_key_sorts_inconclusive_before_undamaged():
    findings = [Finding("high", damage_index=2), Finding("inconclusive", judged=False), Finding("low", damage_index=1)]
    assert [finding.id for finding in sorted(findings, key=accumulator.get_priority_key)] == [
        "inconclusive",
        "high",
        "low",
    ]


def test_downsample_image_preserves_peak_position():
    image = xr.DataArray(np.zeros((501, 301)), {"y": np.arange(501.0), "x": np.arange(301.0)}, ("y", "x"))
    image[433, 77] = 1
    small = svg.downsample_image(image, 50)
    peak = small.isel(small.argmax(...))
    assert (max(small.shape), peak.item()) == (50, 1)
    assert (peak["x"].item(), peak["y"].item()) == pytest.approx((77, 433), abs=5.5)
    assert svg.get_extent(small) == pytest.approx(svg.get_extent(image))
