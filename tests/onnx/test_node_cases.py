"""A fixed sample of ONNX's own cases. `node_cases.py` runs them all."""

import re
import zlib

from tests.onnx.node_cases import cases, verdict
from tests.support.pages import ROOT

SLOW_TO_GENERATE = ("lppool", "maxpool")  # test_operators.py covers them


def test_a_case_of_each_operator_and_some_expanded_ones_are_right_unless_the_manual_says_refused():
    every = cases(without=SLOW_TO_GENERATE)
    single = {case.model.graph.node[0].op_type: case for case in reversed(every) if len(case.model.graph.node) == 1}
    expanded = [case for case in every if len(case.model.graph.node) > 1 and zlib.crc32(case.name.encode()) % 120 == 0]
    limits = (ROOT / "docs" / "models.md").read_text().partition("## Limits")[2]
    documented, faults = set(re.findall(r"`(\w+)`", limits)), {}
    for case in [*single.values(), *expanded]:
        outcome, message = verdict(case)
        by_design = case.model.graph.node[0].op_type in documented or re.search("of opset|only tensors", message)
        if outcome == "wrong" or (outcome == "refused" and not by_design):
            faults[case.name] = message
    assert len(single) > 150 and expanded and faults == {}
