import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from assay.text import markdown_text
from assay_app.reports.render import render
from assay_app.reports.wording import bound, percent
from tests.reports import samples

HOSTILE = '<u>$\\x$</u> "|" **a** [b](//c) &lt; \x1b[31m\u202e ::error:: ##[d] ]]> {{7*7}} 漢'
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def checks(*verdicts, name="gate"):
    return [{"name": name, "verdict": verdict, "detail": f"Because {name}."} for verdict in verdicts]


@pytest.fixture(scope="module", params=["robustness", "training", "sources", "fairness", "fair_training"])
def hostile(request, tmp_path_factory):
    make = getattr(samples, request.param)
    result = (
        make(HOSTILE)
        if request.param in ("robustness", "training")
        else make(tmp_path_factory.mktemp("job"), HOSTILE)
    )
    kind = "train" if "training" in request.param else request.param
    return samples.report(kind, result, HOSTILE, checks("fail", name=HOSTILE))


def test_html_is_one_file_in_which_text_stays_text(hostile):
    html = render(hostile, "html")
    page = Page(html)
    assert "svg" in page.tags
    assert not {"script", "u"} & set(page.tags)
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert "Found " + HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e") in page.text
    assert not re.search("[\x1b\u202e]", html)
    order = [html.index(mark) for mark in ('class="verdict', "<svg", ">Method<", ">Limits<", ">Provenance<")]
    assert order == sorted(order)


def test_text_stays_text_in_the_other_formats(hostile):
    page = Page(MARKDOWN.render(render(hostile, "markdown")))
    assert not {"u", "a", "em"} & set(page.tags)
    assert '<u>$\\x$</u> "|" **a** [b](//c) &lt;' in page.text
    assert not re.search(r"[\x1b\u202e]|##\[", render(hostile, "text"))
    assert ElementTree.fromstring(render(hostile, "junit")).find(".//testcase").get("name").startswith("<u>")


@pytest.mark.parametrize(
    "text", ["# a", "- a", "1. a", "> a", "_a_", "a_b", "`a`", "~~a~~", "![a](b)", "---", "a\\"]
)
def test_markdown_syntax_is_escaped(text):
    page = Page(MARKDOWN.render(markdown_text(text)))
    assert (page.tags, page.text) == (["p"], f"{text}\n")


def test_markdown_mentions_and_links_nobody():
    assert not re.search(r"@\w|://|www\.|#\d", markdown_text("@team https://example.com www.example.com #12"))


def test_a_name_cannot_give_a_ci_runner_a_command():
    text = render(
        samples.report("robustness", samples.robustness(), headline="::error::x\n::add-mask::y"), "text"
    )
    assert not re.search(r"(?m)^\s*::", text)


def test_the_figures_of_a_robustness_report():
    report = samples.report("robustness", samples.robustness(), checks=checks("pass"))
    text = render(report, "text")
    assert text.splitlines()[1] == "PASS: Found plain."
    assert re.search(r"36/255 +50 +20 +10 +20 +50\.0% to 70\.0%", text)
    assert "| 36/255 | 50 (50.0%) | 20 (20.0%) | 10 (10.0%) | 20 (20.0%) |" in render(report, "markdown")
    assert "L2 Lipschitz bound1.001" in Page(render(report, "html")).text


def test_rounding_claims_no_more_than_was_found():
    assert [percent(share) for share in (0, 1e-5, 0.99999, 1)] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]
    assert (bound(2.99999, upper=False), bound(2.00001, upper=True), bound(0.1, upper=True)) == (
        "2.999",
        "2.001",
        "0.1",
    )


def test_junit_has_a_uniquely_named_case_for_each_check():
    report = samples.report("robustness", samples.robustness(), checks=checks("fail", "inconclusive", "pass"))
    suite = ElementTree.fromstring(render(report, "junit")).find("testsuite")
    cases = [(case.get("name"), case[0].tag) for case in suite.iter("testcase")]
    assert cases == [("gate", "failure"), ("gate (2)", "error"), ("gate (3)", "system-out")]
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["3", "1", "1", "0"]


def test_junit_without_a_gate_shows_no_pass():
    suite = ElementTree.fromstring(render(samples.report("robustness", samples.robustness()), "junit"))
    assert [case[0].tag for case in suite.iter("testcase")] == ["skipped"]


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("fairness", {"prediction": "label"}, "Selection rate"),
        ("fairness", {"label": "grade", "prediction": "guess"}, "Class 2 against the rest"),
        (
            "fairness",
            {"label": "grade", "prediction": "guess", "positive": "1", "reference": {"group": "plain0"}},
            "Differences from plain0",
        ),
        ("sources", {"method": "icml2020"}, "Distance to a majority"),
        ("sources", {"what_if": True, "protected": "group"}, "Attacked sources caught"),
    ],
)
def test_optional_parts(tmp_path, kind, options, expected):
    report = samples.report(kind, getattr(samples, kind)(tmp_path, **options))
    assert expected in render(report, "html")
    assert "None" not in render(report, "markdown")


def test_many_sources_or_groups_fill_the_page_but_not_the_summaries(tmp_path):
    groups = samples.fairness(tmp_path, groups=200, rows=8000)
    for kind, result, last in [
        ("sources", samples.sources(tmp_path, count=1000, rows=4000), 999),
        ("fairness", groups, 199),
    ]:
        report = samples.report(kind, result)
        assert f">plain{last}<" in re.sub(r"\s", "", render(report, "html"))
        assert len(render(report, "text").splitlines()) < 50
        assert len(render(report, "markdown")) < 10_000
    lowest = groups.attributes[0].gaps["demographic_parity"].lowest[0]
    assert f"\n  {lowest} " in render(report, "text")


def test_only_html_imports_matplotlib():
    script = (
        "import sys, assay_app.reports.render; print({'matplotlib', 'jinja2', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
