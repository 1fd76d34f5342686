"""The tools for a model, through the official client."""

import asyncio
import os

from conftest import BIN, ROOT
from mcp import Client, StdioServerParameters
from serving import PROBLEM, QUICK, RIGHT, WRONG


def answers(calls, *arguments):
    async def talk():
        command = StdioServerParameters(
            command=str(BIN / "assay-judge"), args=["mcp", *QUICK, *arguments], env=dict(os.environ)
        )
        async with Client(command) as client:
            results = [await client.call_tool(name, given) for name, given in calls]
            return [(result.is_error, result.content[0].text) for result in results]

    return asyncio.run(talk())


def test_each_tool_says_briefly_what_it_found():
    noisy = "print('noise')\n" + RIGHT
    calls = [("compile_kernel", "def f(:"), ("compile_kernel", noisy), ("run_correctness", WRONG)]
    calls += [("run_correctness", noisy), ("run_benchmark", RIGHT), ("run_benchmark", WRONG)]
    found = answers([(name, {"kernel_code": code}) for name, code in calls], str(ROOT / "tests/judge/problems/pool.py"))
    verdicts = ["does not compile", "compiles", "wrong", "correct", "correct", "wrong"]
    assert [(is_error, text.partition(":")[0]) for is_error, text in found] == [(False, name) for name in verdicts]
    assert ["speed:" in text for _, text in found] == [False] * 4 + [True, False]
    assert "worst element" in found[2][1]
    assert "only on" not in found[2][1]
    assert "the server's own" in found[3][1]
    assert max(len(text) for _, text in found) < 1000


def test_the_problem_may_come_with_the_call():
    calls = [("run_correctness", {"kernel_code": RIGHT} | more) for more in ({}, {"reference_code": PROBLEM})]
    (is_error, complaint), (_, answer) = answers(calls)
    assert (is_error, "give reference_code" in complaint, answer.startswith("correct")) == (True, True, True)
