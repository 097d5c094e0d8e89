"""The verdict as JUnit XML: a test case for each series, which GitLab and Jenkins show as tests."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import click

from perfwatch.gate.verdict import Result, Verdict
from perfwatch.views.text import printable
from perfwatch.views.verdict import wording
from perfwatch.views.verdict.terminal import render_verdict

# `new` compared nothing, so it is not shown as a pass.
_TAGS = {"fail": "failure", "unjudged": "error", "new": "skipped"}
_COUNTERS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_NOT_XML = re.compile("[\ufffe\uffff]")  # `printable` takes care of the rest
_WIDTH = 110


def render_junit(verdict: Verdict) -> str:
    suites = Element("testsuites", name="perfwatch")
    suite = SubElement(suites, "testsuite", name="perfwatch")
    # With no result there must still be a test that is not green.
    nothing = Result(model=None, gpu=None, verdict=verdict.verdict, notes=verdict.notes)
    suite.extend(_test_case(result, verdict) for result in verdict.results or (nothing,))
    if told := (*verdict.notices, *(verdict.notes if verdict.results else ())):
        SubElement(suite, "system-out").text = "\n".join(map(printable, told))
    for element in (suites, suite):
        element.set("tests", str(len(suite.findall("testcase"))))
        for counter, tag in _COUNTERS.items():
            element.set(counter, str(len(suite.findall(f"testcase/{tag}"))))
    indent(suites)
    xml = _NOT_XML.sub("\ufffd", tostring(suites, encoding="unicode"))
    # Character references read the same whatever encoding the shell redirects in.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + xml.encode("ascii", "xmlcharrefreplace").decode()


def _test_case(result: Result, verdict: Verdict) -> Element:
    # GitLab keeps only the first of tests with one name, so the name holds the whole series.
    name = wording.series_title(result, verdict.results) or "verdict"
    case = Element("testcase", classname=printable(result.model or "perfwatch"), name=printable(name))
    told = click.unstyle(render_verdict(Verdict.of([result]), _WIDTH))
    if tag := _TAGS.get(result.verdict):
        SubElement(case, tag, message=printable(_reason(result))).text = told
    else:
        SubElement(case, "system-out").text = told
    return case


def _reason(result: Result) -> str:
    failed = [check for check in result.checks if check.status == "fail"]
    figures = "; ".join(f"{check.rule}: {wording.describe_check(check)}" for check in failed)
    return figures or result.reason or " ".join(result.notes) or result.verdict
