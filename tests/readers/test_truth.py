import json

import pytest

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Finding, IntervalDefect, PointDefect, tabulate_findings
from wavelocus.readers.truth import read_truth
from wavelocus.report.exports import encode_csv

COMMON = {"excitation": {"frequency_khz": 250, "cycles": 5}, "sampling": {"step_us": 0.2, "samples": 1000}}
PLATE = Setup(
    specimen={"shape": "plate", "x_mm": [-10, 2000], "y_mm": [0, 500]},
    sensors_mm={"a": [10, 10], "b": [100, 10]},
    paths=[("a", "b")],
    **COMMON,
)
TUBE = Setup(specimen={"shape": "tube", "outer_diameter_mm": 40}, sensors_mm={"a": [0]}, paths=[("a", "a")], **COMMON)
CASES = ["007", "Süd"]
TRUTH = [Finding("007", (PointDefect(1200.5, 30), PointDefect(-4, 250.25))), Finding("Süd")]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, setup=PLATE, name="truth.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return read_truth(tmp_path / name, setup, CASES)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "case,x_mm,y_mm\n007,1200.5,30\n007,-4,250.25\nSüd,,",
        "\ufeffcase;damage;x_mm;y_mm\r\nSüd;no;;\r\n7;yes;1200,5;30\r\n7;yes;-4;250,25\r\n;;;\r\n",
        'sep=,\nRig 2,,\n\nCase, X (mm), Y [mm], Damage\n7.0,"1,200.50",30,TRUE\n007,−4,250.25 mm,\nSÜD,,,FALSE\n',
        "y_mm\tcase\tx_mm\tremark\n30\t'007\t1.200,50\thole\n250,25\t007\t-4\n\tSüd\n",
        '{"method": "x", "cases": [{"id": "Süd", "defects": []}, {"id": 7, "damage": true, "defects":'
        ' [{"x_mm": 1200.5, "y_mm": 30, "kind": "hole"}, {"X_mm": "-4", "y_mm": 250.25, "radius95_mm": 3}]}]}',
    ],
)
def test_read_truth_accepts_every_format(read_text, text):
    assert read_text(text) == TRUTH


def test_read_truth_reads_exported_findings(tmp_path):
    truth = [Finding(name, TRUTH[0].defects, warnings=("a, b; c\nd",)) for name in ("=1+1", "-5", "a;=b", 'x,"y"')]
    findings = [*truth, Finding("undamaged"), Finding("dead", judged=False)]
    (tmp_path / "findings.csv").write_bytes(encode_csv(tabulate_findings(findings, PointDefect)))
    actual = read_truth(tmp_path / "findings.csv", PLATE, [finding.id for finding in findings])
    assert actual == [Finding(finding.id, finding.defects) for finding in findings[:-1]]


def test_tube_truth_needs_only_millimetres_and_ignores_csv_samples(read_text):
    expected = [Finding("007", (IntervalDefect(700, 730, None, None),))]
    document = {"cases": [{"id": "007", "defects": [{"start_mm": 700, "end_mm": 730}]}]}
    assert read_text(json.dumps(document), TUBE) == expected
    assert (
        read_text("case,damage,start_mm,end_mm,start_sample,end_sample\n007,yes,700,730,5,9\nSüd,unknown", TUBE)
        == expected
    )
    document["cases"][0]["defects"][0] |= {"start_sample": 1100, "end_sample": 1250}
    assert read_text(json.dumps(document), TUBE)[0].defects == (IntervalDefect(700, 730, 1100, 1250),)
    with pytest.raises(InputError, match="ends before it starts"):
        read_text("case,start_mm,end_mm\n007,730,700\nSüd", TUBE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "headings case, x_mm and y_mm"),
        ("case,x_m,y_m\n007,0.1,0.2", "headings case, x_mm and y_mm"),
        ("case,x_mm,y_mm,x_mm\n007,1,2,3", "two columns are headed x_mm"),
        ("case,x_mm,y_mm\n007,1,2", "'Süd' has no row"),
        ("case,x_mm,y_mm\nSud,1,2", "line 2: the study has no case 'Sud'.*'Süd'"),
        ("case,x_mm,y_mm\n007,1,5,2,5", "line 2 has more cells"),
        ("case,x_mm,y_mm\n007,1,", "line 2: y_mm is missing"),
        ("case,x_mm,y_mm\n007,nan,1", "x_mm is 'nan'"),
        ("case,x_mm,y_mm\n007,1,501", "off the plate"),
        ("case;x_mm;y_mm\n007;1.200;5", "line 2: x_mm: '1.200' may have"),
        ("case,damage,x_mm,y_mm\n007,no,1,2", "damage is 'no', but there is a position"),
        ("case,damage,x_mm,y_mm\n007,yes,,", "there is no position"),
        ("case,damage,x_mm,y_mm\n007,perhaps,,", "Write yes, no or unknown"),
        ("case,x_mm,y_mm\n007,,\n007,1,2", "line 3: case '007' has a different verdict"),
        ('{"cases": [', "not valid JSON"),
        ('{"cases": [], "cases": []}', "repeated"),
        ('{"cases": []}', "truth of no case"),
        ('{"cases": [{"id": "007", "defect": []}]}', r"cases\[0\]: write it as"),
        ('{"cases": [{"id": "007", "defects": [{"x_mm": true, "y_mm": 1}]}]}', "x_mm is True"),
    ],
)
def test_read_truth_rejects_invalid_file(read_text, text, message):
    with pytest.raises(InputError, match=f"truth.csv: .*{message}"):
        read_text(text)


def test_read_truth_rejects_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.json: the truth file cannot be read"):
        read_truth(tmp_path / "absent.json", PLATE, CASES)
