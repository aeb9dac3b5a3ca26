"""Writes results in the JUnit form that CI services show."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from ..errors import INCOMPATIBLE, SUCCESS
from ..record.results import Result, Verdict
from ..states import State

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _element(verdict: Verdict) -> str | None:
    if verdict.state.is_accepted:
        return None
    if verdict.excused or verdict.state.status == SUCCESS:
        return "skipped"
    return "failure" if verdict.state.status == INCOMPATIBLE else "error"


def junit_xml(results: Sequence[Result]) -> bytes:
    root = ElementTree.Element("testsuites")
    for result in results:
        verdicts = result.verdicts or (Verdict("the environment", "", State.ENVIRONMENT_ERROR, result.error),)
        kinds = list(map(_element, verdicts))
        counts = {
            "tests": len(kinds),
            "failures": kinds.count("failure"),
            "errors": kinds.count("error"),
            "skipped": kinds.count("skipped"),
        }
        name = f"transformers {result.release}" + (f" ({result.platform})" if result.platform else "")
        suite = ElementTree.SubElement(
            root, "testsuite", {key: str(n) for key, n in counts.items()}, name=name, time=str(result.seconds)
        )
        for verdict, kind in zip(verdicts, kinds, strict=True):
            group = f"{str(result.release).replace('.', '_')}.{verdict.feature or 'suite'}"
            case = ElementTree.SubElement(suite, "testcase", classname=group, name=_NOT_XML.sub("?", verdict.test))
            if kind:
                ElementTree.SubElement(case, kind, type=verdict.state.value, message=_NOT_XML.sub("?", verdict.detail))
    text: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return text
