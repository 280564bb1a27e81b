import re
from base64 import b64decode
from xml.etree import ElementTree

import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput
from preceptor_training.reports.plots import interval_plot
from preceptor_training.reports.report import Report, Section, Table, cell

HOSTILE = ["<script>x</script>", r"$\nope{$", "=1+1", "学生"]


def report():
    frame = pd.DataFrame({"<b>name": HOSTILE, "mean": [1 / 3, 1234.5, None, 2], "p": [1e-9, 0.04, None, 1]})
    plot = interval_plot(HOSTILE[0], HOSTILE, [1, 2, 3, 4], [0, 1, 2, 3], [2, 3, 4, 5], HOSTILE[1], 0)
    return Report(HOSTILE[0], HOSTILE[0], [Section(HOSTILE[0], [HOSTILE[0], Table("means", frame), plot])])


def test_users_text_stays_text_in_the_page_the_plots_and_the_tables(tmp_path):
    page = report().write(tmp_path / "out").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;x" in page
    image = ElementTree.fromstring(b64decode(re.search(r'base64,([^"]+)', page)[1]))
    assert set(HOSTILE) <= set(image.itertext())
    saved = pd.read_csv(tmp_path / "out" / "table-means.csv")
    assert saved["<b>name"][2] == "'=1+1"
    assert saved["mean"][0] == pytest.approx(1 / 3, abs=1e-15)


def test_a_report_replaces_a_report_but_never_a_users_table(tmp_path):
    report().write(tmp_path / "out")
    report().write(tmp_path / "out")
    (tmp_path / "out" / "scores.csv").write_text("mine")
    with pytest.raises(InvalidInput, match="other data"):
        report().write(tmp_path / "out")


def test_numbers_are_rounded_for_people():
    values = [0.5, 1 / 3, 1234.6, 99.99, -0.0, 12000, float("nan"), True]
    assert [cell(v) for v in values] == ["0.500", "0.333", "1,235", "100", "0", "12,000", "-", "yes"]
    assert "< 0.001" in report().text()


def test_a_notebook_gets_an_escaped_fragment_that_styles_nothing_else():
    shown = report()._repr_html_()
    assert "<table>" in shown and "<img" in shown and "&lt;script&gt;x" in shown
    assert not re.search("<script|<html|<body|href=| id=", shown)
    rules = re.findall(r"([^{}]+)\{[^{}]*\}", re.search("<style>(.*)</style>", shown, re.S)[1])
    assert all(one.split()[0] == ".preceptor-report" for rule in rules for one in rule.split(","))
