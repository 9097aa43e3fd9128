import numpy as np
import pandas as pd

from wavelocus.report.evaluation import build_evaluation_page, encode_metrics_csv
from wavelocus.report.page import format_value

METRICS = {"das": {"cases": 2, "error_mm": 3.5}, "_own$": {"cases": 2, "snr_db": 20.0}}


def test_metrics_csv_has_union_of_columns():
    assert encode_metrics_csv(METRICS) == b"method,cases,error_mm,snr_db\r\ndas,2,3.5,\r\n_own$,2,,20.0\r\n"


def test_evaluation_page_names_most_accurate_method():
    errors_mm = pd.DataFrame({"das": [3.0, 4.0], "_own$": [9.0, np.nan]}, index=["a", "b"])
    files = build_evaluation_page("study", METRICS, errors_mm).render_files()
    assert files.keys() == {"report.html", "errors.png"}
    html = files["report.html"].decode()
    assert "<h1>das has the lowest mean position error of 3.5 mm</h1>" in html
    assert "<td>SNR (dB)</td><td>–</td><td>20</td>" in html


def test_format_value_parenthesises_nested_containers():
    assert format_value({"a": [1, 2.5], "b": {"c": True}, "d": None}) == "a: (1, 2.5), b: (c: yes), d: –"
