"""The judge as tools of the Model Context Protocol."""

import asyncio
import uuid
from dataclasses import replace
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from assay.judge.job import Options
from assay.judge.result import COMPILES, CRASHED, DOES_NOT_COMPILE, ERROR, TIMED_OUT, WRONG, Judgement
from assay.judge.serve.service import QueueFull, Service
from assay.judge.serve.task import MAX_SOURCE_CHARACTERS, Task
from assay.judge.worker.process import SLOW_STEP_SECONDS

MAX_EVIDENCE_CHARACTERS = 1500
ADVICE = {
    COMPILES: "Next, call run_correctness.",
    DOES_NOT_COMPILE: "Mend the first error, since the others often follow from it.",
    WRONG: "Mend the fault that is named above. The quoted name is the kind of input; 'stock' is the problem's own.",
    CRASHED: "Mend the line that is named, or else check indices, shapes and launch sizes.",
    TIMED_OUT: "Look for an endless loop, or a barrier that some threads never reach.",
}

Kernel = Annotated[str, Field(description="A whole Python file that defines ModelNew")]
Reference = Annotated[
    str | None,
    Field(description="A Python file with Model, get_inputs and get_init_inputs. By default, the server's problem"),
]


def answer_for(judgement: Judgement, is_default_problem: bool) -> str:
    lines = [f"{judgement['verdict']}: {judgement['summary']}"]
    if evidence := "\n".join(judgement.get("evidence", [])):
        lines.append(evidence[:MAX_EVIDENCE_CHARACTERS])
    if speed := judgement.get("speed"):
        lines.append(
            f"speed: {speed['speedup']:.2f}x the reference, {speed['milliseconds']:.4g} ms against "
            f"{speed['reference_milliseconds']:.4g} ms on {judgement['hardware']}"
        )
    lines += [f"limit: {name}: {text.splitlines()[0][:200]}" for name, text in judgement.get("limits", {}).items()]
    lines += [f"note: {note[:300]}" for note in judgement.get("notes", [])[:3]]
    lines += ["note: With no reference_code given, the problem was the server's own."] if is_default_problem else []
    lines += [] if judgement.get("confined", True) else ["note: It ran without confinement."]
    return "\n".join([*lines, ADVICE.get(judgement["verdict"], "")]).rstrip()


def create_tools(service: Service, options: Options, problem: str | None) -> MCPServer:
    server = MCPServer("assay-judge", instructions="Judges a ModelNew against a problem's Model.", log_level="WARNING")

    async def judge(kernel_code: str, reference_code: str | None, **changes: bool) -> str:
        if not (reference := reference_code or problem):
            raise ToolError("there is no problem: give reference_code, or start the server with a problem's file")
        if max(len(kernel_code), len(reference)) > MAX_SOURCE_CHARACTERS:
            raise ToolError(f"a source may have at most {MAX_SOURCE_CHARACTERS} characters")
        chosen = replace(options, fail_fast=True, **changes)  # type: ignore[arg-type]
        task = Task(uuid.uuid4().hex, reference, kernel_code.removeprefix("\ufeff"), chosen, SLOW_STEP_SECONDS)
        try:
            judgement = (await asyncio.wrap_future(service.submit([(task, False)])[0])).judgement or {}
        except QueueFull as error:
            raise ToolError(str(error)) from error
        finally:
            service.cancel(task.id)
        if judgement["verdict"] == ERROR:
            raise ToolError(judgement["summary"])
        return answer_for(judgement, is_default_problem=not reference_code)

    @server.tool(structured_output=False)
    async def compile_kernel(kernel_code: Kernel, reference_code: Reference = None) -> str:
        """Builds and imports the kernel, and runs nothing. Gives the compiler's first errors."""
        return await judge(kernel_code, reference_code, compile_only=True)

    @server.tool(structured_output=False)
    async def run_correctness(kernel_code: Kernel, reference_code: Reference = None) -> str:
        """Checks the kernel against the reference on many kinds of input, and says where it is wrong."""
        return await judge(kernel_code, reference_code, no_bench=True)

    @server.tool(structured_output=False)
    async def run_benchmark(kernel_code: Kernel, reference_code: Reference = None) -> str:
        """Checks the kernel, and if it is correct, times it beside the reference."""
        return await judge(kernel_code, reference_code, no_bench=False)

    return server
