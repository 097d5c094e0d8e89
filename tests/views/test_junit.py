from xml.etree.ElementTree import fromstring

import pytest

from perfwatch.gate.verdict import Result, Verdict
from perfwatch.views.verdict.junit import render_junit
from tests.github.hostile import NAMES
from tests.support import perfwatch


def test_each_outcome_has_its_element_and_is_counted():
    outcomes = ("fail", "unjudged", "pass", "new")
    results = [
        Result(model=outcome, gpu="L4", shapes="1x3", verdict=outcome, notes=("Why.",))
        for outcome in outcomes
    ]
    suite = fromstring(render_junit(Verdict.of(results))).find("testsuite")
    assert suite.attrib == {"name": "perfwatch", "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert [(case.get("classname"), case.get("name"), case[0].tag) for case in suite] == [
        ("fail", "fail on L4 (1x3)", "failure"),
        ("unjudged", "unjudged on L4 (1x3)", "error"),
        ("pass", "pass on L4 (1x3)", "system-out"),
        ("new", "new on L4 (1x3)", "skipped"),
    ]


def test_a_verdict_without_results_is_an_error_not_an_empty_suite():
    root = fromstring(render_junit(Verdict.of([], ["No run at HEAD."])))
    assert root.get("errors") == "1"
    assert root.find(".//error").get("message") == "No run at HEAD."


def test_a_real_regression_carries_its_explanation(corpus):
    fused, unfused = corpus / "resnet18-a100-qat-residual", corpus / "resnet18-a100-qat"
    finished = perfwatch("diff", fused, unfused, "--format", "junit")
    failure = fromstring(finished.out).find(".//failure")
    assert finished.code == 1
    assert failure.get("message").startswith("latency: ")
    assert "fusion lost" in failure.text
    assert "\x1b" not in failure.text


@pytest.mark.parametrize("name", [*NAMES, "]]>\x00\x1b\ud800\uffff", "模型"])
def test_any_name_leaves_the_xml_well_formed(name):
    xml = render_junit(Verdict.of([Result(model=name, gpu=name, verdict="fail", notes=(name,))], [name]))
    tags = [element.tag for element in fromstring(xml.encode("ascii")).iter()]
    assert tags == ["testsuites", "testsuite", "testcase", "failure", "system-out"]
    assert not any(line.lstrip().startswith("::") for line in xml.splitlines())
