"""How a report shows itself outside pytest, and in a notebook."""

import math
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch

import assay
from assay.checking import options
from assay.checking.notebook import BANDS
from assay.checking.report import Failure, HeatMap, Report


def wrong_corner(x):
    y = x * 3
    y[-2:, -4:] = math.nan
    return y


def failing(**choices):
    return assay.check(wrong_corner, lambda x: x * 3, torch.randn(128, 256), **choices)


def test_the_rerun_line_names_the_arguments():
    with options.imposed(options.Options()):
        report = failing(seed=4, families="normal,huge", raise_exception=False)
    assert str(report).endswith("\nrerun: pass seed=4, families='normal' to assay.check")


def test_the_heat_map_marks_the_wrong_elements():
    page = ElementTree.fromstring(failing(raise_exception=False)._repr_html_())
    passing = [colour for limit, colour, _ in BANDS if limit <= 1]
    [hot] = [cell for cell in page.iter("rect") if cell.get("fill") not in passing]
    assert (hot.get("x"), hot.get("y"), hot.findtext("title")) == ("63", "63", "row 126 to 127, column 252 to 255: inf")
    assert sum(int(cell.get("width")) for cell in page.iter("rect")) == 64 * 64


def test_the_users_text_is_escaped():
    text = "<script>alert('&')</script>"
    failures = [Failure(text, "stock", text, "exception", text)]
    report = Report(text, "fp32", 0, [], failures, [text], HeatMap(text, (), [[math.nan]]), text)
    page = ElementTree.fromstring(report._repr_html_())
    assert list(page.iter("script")) == []
    assert "".join(page.find("pre").itertext()) == str(report)
    assert page.findtext("div/p/b") == text
    assert [cell.get("fill") for cell in page.iter("rect")] == [BANDS[-1][1]]


@pytest.mark.parametrize(("shell", "count"), [(SimpleNamespace(kernel=object()), 1), (SimpleNamespace(), 0), (None, 0)])
def test_only_a_notebook_is_shown_the_map_before_the_exception(monkeypatch, shell, count):
    report, shown = failing(raise_exception=False), []
    display = SimpleNamespace(display=lambda bundle, raw: shown.append(bundle["text/html"]))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell, display=display))
    with pytest.raises(assay.CheckFailed):
        failing()
    assert [report.heat_map.tensor in html and "<svg" in html for html in shown] == [True] * count


def centered(x, first=0):
    return x - x[:, first:].sum(1, keepdim=True) / x.shape[1]


@pytest.mark.parametrize(
    ("kernel", "is_rounding"),
    [
        (lambda x: centered(x.bfloat16().float()), True),
        (lambda x: centered(x, first=1), False),
        (lambda x: centered(x) * (1 + x[:, :1] / 384), False),
        (lambda x: torch.cat([centered(x[:30].bfloat16().float()).bfloat16().float(), centered(x[30:])]), False),
    ],
    ids=["rounded", "rows_shifted", "rows_scaled", "some_rows"],
)
def test_a_looser_precision_is_named_only_for_rounding(kernel, is_rounding):
    x = torch.randn(64, 384, generator=torch.Generator().manual_seed(0))
    report = assay.check(kernel, centered, [x], families=["normal"], raise_exception=False)
    assert report.families["normal"] == "failed"
    assert assay.check(kernel, centered, [x], families=["normal"], precision="bf16").families["normal"] == "passed"
    assert ("bf16" in str(report)) == is_rounding
