"""The submission's process, which never sees the truth. process.py is the other end."""

import faulthandler
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from assay._bridge import Tensors, harness, lent
from assay.checking.memory import CPU, is_out_of_memory, release_cache, waiting_place
from assay.checking.running import Protocol, Runner
from assay.checking.structure import Structure
from assay.checking.switches import Switches, current_switches, set_switches
from assay.judge.formats.problem import Problem, execute
from assay.judge.job import BadCall, Source
from assay.judge.parameters import creation
from assay.judge.result import CRASHED, DOES_NOT_COMPILE, INCONCLUSIVE, Halt
from assay.judge.worker import race
from assay.judge.worker.extensions import Builder, CompileError
from assay.judge.worker.launches import launches_own_kernel
from assay.judge.worker.process import Message
from assay.judge.worker.transfer import hand_over

# How PyTorch, Triton and submissions themselves say that they want a GPU.
WANTS_GPU = re.compile(
    r"NVIDIA driver|CUDA GPUs|active drivers|is_cuda|CUDA tensor|cpu tensor|on (a |the )?(CUDA|GPU)", re.I
)


def _trace(error: BaseException, path: Path) -> str:
    """The submission's own frames, and the message."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    message = "".join(traceback.format_exception_only(type(error), error)).partition("\nException raised from")[0]
    return ("".join(traceback.format_list(frames[-5:])) + message[:1500]).rstrip()


class Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._builder = Builder(self._announce)
        self._folder = Path(os.environ["TMPDIR"])
        self._device = torch.device("cpu")
        self._path = Path()
        self._files = 0
        self._waits = True

    def _send(self, **message: Any) -> None:
        self._connection.send_bytes(json.dumps(message).encode())

    def _announce(self, step: str, slow: bool = False) -> None:
        self._send(step=step, slow=slow)

    def _save(self, tensors: Tensors) -> str:
        self._files += 1
        path = self._folder / f"outputs-{self._files}.pt"
        self._announce("handing over the outputs", slow=True)
        hand_over([tensor.cpu().contiguous() for tensor in tensors], path)
        return path.name

    def load(self, problem: Source, submission: Source, seed: int, device: torch.device, switches: Switches) -> Message:
        self._path, self._device, self._switches = submission.path, device, switches
        self._problem = Problem(problem, seed)
        sys.path.append(str(submission.path.parent))
        self._builder.install()
        set_switches(switches)
        self._announce("importing the submission")
        try:
            names = vars(execute(submission, "assay_submission", self._problem.names))
        except (BadCall, CompileError):
            raise
        except (Exception, SystemExit) as error:
            if self._lacks_gpu(error):
                raise
            raise Halt(DOES_NOT_COMPILE, "the submission cannot be imported", _trace(error, self._path)) from error
        model = names.get("Model" if submission.code == problem.code else "ModelNew")
        if not callable(model):
            raise Halt(DOES_NOT_COMPILE, "the submission defines no ModelNew")
        self._construct = partial(self._problem.construct, model)
        self._announce("constructing ModelNew")
        slots, _ = creation.record(self._construct)
        return {"slots": list(map(asdict, slots)), "uses_cuda": self._builder.uses_cuda, "errors": self._builder.errors}

    def prepare(self, protocol: Protocol, trial: Path) -> Message:
        """Builds the submission anew, for the inputs and parameters in the file."""
        self._protocol = protocol
        inputs, pins, self._reference_pins = torch.load(trial, map_location=CPU, mmap=True)
        home = waiting_place(self._device, sum(tensor.nbytes for tensor in inputs))
        self._inputs: Tensors = [tensor.to(home) for tensor in inputs]
        self._announce("constructing ModelNew")
        self._runner = Runner(creation.build(self._construct, pins), protocol)
        return {}

    def _launch(self, *inputs: Tensor) -> Tensors:
        self._announce("a call of forward")
        outputs = self._runner(*inputs)
        if self._device.type == "cuda" and self._waits:
            torch.cuda.synchronize()
        if self._builder.uses_cuda and self._device.type == "cpu":
            raise Halt(INCONCLUSIVE, "it compiles, and its CUDA kernels need a GPU to be judged")
        if self._waits:
            self._announce("checking the guards", slow=True)
        return outputs

    def _is_acceptable(self, *outputs: Tensor) -> Tensors:
        self._send(question={"outputs": self._save(list(outputs))})
        return [torch.tensor(self._connection.recv())]

    def run(self, guarded: bool, structures: list[Structure], on_default_stream: bool = True) -> Message:
        # The stream guard must find the launch still queued.
        self._waits = on_default_stream
        findings: dict[str, str] = {}
        if guarded:
            is_fixed = [not structure.is_plain for structure in structures]
            # A copy from the host would wait for the stream that the stream guard holds.
            inputs = self._inputs if on_default_stream else [tensor.to(self._device) for tensor in self._inputs]
            with lent(self._launch, self._is_acceptable) as handles:
                outputs, findings = harness.guard(*handles, inputs, is_fixed, self._device, on_default_stream)
        else:
            outputs = self._launch(*(tensor.to(self._device, copy=True) for tensor in self._inputs))
        return {"outputs": self._save(outputs), "guards": findings}

    def race(self, structures: list[Structure]) -> Message:
        stock = [tensor.to(self._device) for tensor in self._inputs]
        track = race.Track(
            stock, structures, [t.clone() for t in stock], partial(self._announce, "a timed call of forward")
        )
        module = creation.build(self._problem.reference, self._reference_pins)
        own_switches = current_switches()
        reference = race.Contestant(Runner(module, self._protocol), self._switches, track, keeps_outputs=False)
        submission = race.Contestant(self._runner, own_switches, track, keeps_outputs=True)
        seconds = race.race(reference, submission, track)
        set_switches(own_switches)
        kept = dict([submission.fastest, submission.last])
        return {"seconds": seconds, "rounds": [(number, self._save(outputs)) for number, outputs in kept.items()]}

    def own_kernel(self) -> Message:
        inputs = [tensor.to(self._device, copy=True) for tensor in self._inputs]
        self._announce("a profiled call of forward")
        return {"launched": launches_own_kernel(lambda: self._runner(*inputs), self._device, self._builder.names)}

    def _lacks_gpu(self, error: BaseException) -> bool:
        return self._device.type == "cpu" and WANTS_GPU.search(str(error)) is not None

    def _reply(self, method: Callable[..., Message], arguments: dict[str, Any]) -> Message:
        try:
            return {"result": method(**arguments)}
        except Halt as halt:
            return {"halt": [halt.verdict, halt.summary, halt.evidence]}
        except BadCall as error:
            return {"bad_call": str(error)}
        except CompileError as error:
            return {"halt": [DOES_NOT_COMPILE, "its extension does not build", str(error)]}
        except (Exception, SystemExit) as error:
            evidence = _trace(error, self._path)
            if is_out_of_memory(error):
                return {"out_of_memory": evidence}
            if self._lacks_gpu(error):
                return {"halt": [INCONCLUSIVE, "it needs a GPU to be judged", evidence]}
            return {"halt": [CRASHED, f"it raised {type(error).__name__}", evidence]}

    def serve(self) -> None:
        while True:
            name, arguments = self._connection.recv()
            reply = self._reply(getattr(self, name), arguments)
            if "halt" not in reply:
                release_cache()
            self._send(**reply)


def serve(descriptor: int) -> None:
    faulthandler.enable()
    warnings.simplefilter("ignore")
    os.set_inheritable(descriptor, False)
    Worker(Connection(descriptor)).serve()
