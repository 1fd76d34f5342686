"""The submission's process, which never sees the truth. process.py is the other end."""

import faulthandler
import json
import os
import re
import shutil
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from assay._bridge import Tensors
from assay.checking.errors import Mismatch
from assay.checking.memory import CPU, is_out_of_memory, release_cache, waiting_place
from assay.checking.running import Protocol, Runner
from assay.checking.structure import Structure
from assay.checking.switches import Switches, set_switches
from assay.judge.formats.problem import Problem, execute
from assay.judge.job import BadCall, Source
from assay.judge.parameters import creation
from assay.judge.parameters.counterparts import describe_held
from assay.judge.result import BUILD_FAILS, CRASHED, DOES_NOT_COMPILE, INCONCLUSIVE, NEEDS_GPU, Halt
from assay.judge.worker import parcels, race
from assay.judge.worker.calls import Calls, overwrites_earlier_result
from assay.judge.worker.compilers import watch_compilers
from assay.judge.worker.distances import distance
from assay.judge.worker.extensions import Builder, CompileError
from assay.judge.worker.keeper import INTERRUPT
from assay.judge.worker.launches import coverage_of
from assay.judge.worker.process import NO_DISK, Message
from assay.judge.worker.settings import Settings
from assay.judge.worker.tiles import Tiling
from assay.judge.worker.transfer import hand_over
from assay.judge.worker.warming import warm_up

# How PyTorch, Triton and submissions themselves say that they want a GPU.
WANTS_GPU = re.compile(
    r"NVIDIA driver|CUDA GPUs|active drivers|is_cuda|CUDA tensor|cpu tensor|on (a |the )?(CUDA|GPU)", re.I
)
LEAST_FREE_BYTES = 2**24
# The inputs wait on the card if it has room for so many copies of them.
WORKER_COPIES = 7


def _trace(error: BaseException, path: Path) -> str:
    """The submission's own frames, and the message."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    message = "".join(traceback.format_exception_only(type(error), error)).partition("\nException raised from")[0]
    return ("".join(traceback.format_list(frames[-5:])) + message[:1500]).rstrip()


class Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._builder = Builder(lambda step, is_start: self._note_compiling(step if is_start else None))
        self._folder = Path(os.environ["TMPDIR"])
        self._device = torch.device("cpu")
        self._path = Path()
        self._files = 0
        self._waits = True
        self._call_seconds = 0.0
        self._compilers = 0
        self._failed_compilation: tuple[Exception | None, str] = None, ""
        self._incoming: Tensors = []
        self._outgoing: list[Tensors] = []
        # Compilers may run on several threads.
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._inputs: Tensors = []
        self._calls = Calls(self._launch, self._inputs, self._device, self._is_acceptable)

    def _send(self, **message: Any) -> None:
        with self._lock:
            self._connection.send_bytes(json.dumps(message).encode())

    def _note_compiling(self, step: str | None) -> None:
        with self._lock:
            self._compilers += 1 if step else -1
            if os.getpid() == self._pid and self._compilers == bool(step):
                self._send(compiling=step)

    @contextmanager
    def _compiling(self, step: str) -> Iterator[None]:
        self._note_compiling(step)
        try:
            yield
        except Exception as error:
            self._failed_compilation = error, step
            raise
        finally:
            self._note_compiling(None)

    def _announce(self, step: str, slow: bool = False) -> None:
        self._send(step=step, slow=slow)

    def _save(self, tensors: Tensors) -> str | Message:
        """A file's name, or a parcel's ticket."""
        self._announce("handing over the outputs", slow=True)
        release_cache()
        if parcels.is_worthwhile(tensors, self._device) and (parcel := parcels.create(parcels.contents_of(tensors))):
            self._outgoing.append(parcels.copy(parcel[0], tensors))
            return parcel[1]
        self._files += 1
        path = self._folder / f"outputs-{self._files}.pt"
        hand_over([tensor.cpu().contiguous() for tensor in tensors], path)
        return path.name

    def warm_up(self, code: str) -> Message:
        """Starts what a problem and a submission with such code are likely to use on a GPU."""
        self._announce("starting the GPU's libraries", slow=True)
        warm_up(code)
        return {}

    def load(self, problem: Source, submission: Source, seed: int, device: torch.device, switches: Switches) -> Message:
        self._path, self._device = submission.path, device
        if device.type == "cuda":
            self.warm_up(problem.code + submission.code)
        self._announce("loading the problem", slow=True)
        set_switches(switches)
        self._problem = Problem(problem, seed)
        sys.path.append(str(submission.path.parent))
        self._builder.install()
        watch_compilers(self._compiling)
        self._clean_settings = Settings()
        self._announce("importing the submission")
        try:
            names = vars(execute(submission, "assay_submission", self._problem.names))
        except (BadCall, CompileError):
            raise
        except (Exception, SystemExit) as error:
            if self._lacks_gpu(error):
                raise
            evidence = _trace(error, self._path)
            raise Halt(
                DOES_NOT_COMPILE, "the submission cannot be imported", evidence, self._lacks_means(error, evidence)
            ) from error
        name = problem.entry_point + ("" if submission.code == problem.code else "New")
        model = names.get(name)
        if not callable(model):
            raise Halt(DOES_NOT_COMPILE, f"the submission defines no {name}")
        self._construct = partial(self._problem.construct, model)
        self._announce("constructing ModelNew")
        # On the CPU, an extension could read a parameter unseen.
        self._deferrals: creation.Deferrals = {}
        deferrals = self._deferrals if device.type == "cuda" else None
        slots, _ = creation.record(self._construct, deferrals, keep=lambda t: torch.empty(t.shape, device="meta"))
        return {"slots": list(map(asdict, slots)), "uses_cuda": self._builder.uses_cuda, "errors": self._builder.errors}

    def release(self) -> Message:
        """Drops the trial's inputs. Like any request, it also ends the loan of the last outputs."""
        self._inputs = self._calls.inputs = []
        self._reference_pins: creation.Pins = {}
        return {}

    def expect(self, contents: parcels.Contents) -> Message:
        """Makes room on the card for the next trial's inputs."""
        self.release()
        self._incoming, ticket = parcels.create(contents) or ([], None)
        return {"ticket": ticket}

    def prepare(self, protocol: Protocol, trial: Path, tiling: Tiling | None = None, has_room: bool = False) -> Message:
        """Builds the submission anew, for the inputs and parameters in the file. `has_room` is for the inputs."""
        self._protocol, self._tiling = protocol, tiling
        tensors, count, *places = torch.load(trial, map_location=CPU, mmap=True)
        tensors, self._incoming = tensors or self._incoming, []
        inputs = tensors[:count]
        pins, self._reference_pins = ({key: tensors[i] for key, i in side.items()} for side in places)
        tiles = tiling.batch // tiling.samples if tiling else 1
        self._inputs = self._calls.inputs = []
        size = tiles * sum(tensor.nbytes for tensor in inputs)
        home = self._device if has_room else waiting_place(self._device, size, WORKER_COPIES)
        self._inputs = [tensor.to(home) for tensor in inputs]
        if tiling:
            self._inputs = tiling.spread(self._inputs)
        self._calls = Calls(self._launch, self._inputs, self._device, self._is_acceptable)
        self._announce("constructing ModelNew")
        self._runner = Runner(creation.build(self._construct, pins, self._deferrals), protocol)
        return {}

    def _launch(self, *inputs: Tensor) -> Tensors:
        self._announce("a call of forward")
        start = time.monotonic()
        outputs = self._runner(*inputs)
        if self._device.type == "cuda" and self._waits:
            torch.cuda.synchronize()
        self._call_seconds = time.monotonic() - start
        if self._builder.uses_cuda and self._device.type == "cpu":
            raise Halt(INCONCLUSIVE, NEEDS_GPU, depends_on_machine=True)
        if self._waits:
            self._announce("checking the guards", slow=True)
        return outputs

    def _tiles(self, outputs: Tensors) -> dict[int, Tensors]:
        return self._tiling.tiles(outputs) if self._tiling else {0: outputs}

    def _ask_about(self, tile: tuple[int, Tensors]) -> bool:
        self._send(question={"first_sample": tile[0], "outputs": self._save(tile[1])})
        is_acceptable = bool(self._connection.recv())
        self._outgoing.clear()
        return is_acceptable

    def _is_acceptable(self, outputs: Tensors) -> bool:
        return all(map(self._ask_about, self._tiles(outputs).items()))

    def _answer(self, outputs: Tensors, findings: dict[str, str]) -> Message:
        first, *others = self._tiles(outputs).items()
        if others and self._ask_about(first) and not all(map(self._ask_about, others)):
            findings = findings | {"samples": "equal samples at different places in the batch: only some are right"}
        return {"outputs": self._save(first[1]), "guards": findings}

    def run(
        self,
        guarded: bool,
        structures: list[Structure],
        on_default_stream: bool = True,
        first_call: bool = False,
        repeats: bool = False,
    ) -> Message:
        """The guards begin with other values than the trial's. With `first_call`, a plain call comes before them."""
        # The stream guard must find the launch still queued.
        self._waits = on_default_stream
        calls = self._calls
        first, strays = calls.first() if first_call else (None, {})
        if first is not None and strays:
            return self._answer(first, strays) | {"first_call_differs": False}
        outputs, findings = calls.guarded(structures, on_default_stream) if guarded else (calls.plain(), {})
        differs = first is not None and (len(first) != len(outputs) or any(map(distance, first, outputs)))
        if first is not None and differs:
            findings = calls.first_call_fault(first, outputs) | findings
        del first
        if not findings and (repeats or on_default_stream):
            findings = calls.repeat_fault(outputs, self._call_seconds, is_brief=not repeats)
        self._waits = True
        return self._answer(outputs, findings) | {"first_call_differs": differs}

    def on_views(self, view: str, chosen: list[int]) -> Message:
        try:
            outputs = self._calls.on_views(view, chosen)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # This raises again if the GPU has faulted.
            if self._device.type == "cuda":
                torch.cuda.synchronize()
            return {"refused": True}
        return self._answer(outputs, {})

    def overwrites(self, structures: list[Structure]) -> Message:
        inputs = [tensor.to(self._device) for tensor in self._inputs]
        return {"overwrites": overwrites_earlier_result(self._launch, inputs, structures)}

    def held(self) -> Message:
        return {"held": list(map(asdict, describe_held(self._runner.module)))}

    def race(self, structures: list[Structure], deferrals: Path | None = None) -> Message:
        """`deferrals` are the reference's."""
        undrawn = {
            key: creation.Deferral(*facts) for key, facts in (torch.load(deferrals) if deferrals else {}).items()
        }
        stock = [tensor.to(self._device) for tensor in self._inputs]
        track = race.Track(
            stock, structures, [t.clone() for t in stock], partial(self._announce, "a timed call of forward")
        )
        own_settings = Settings()
        try:
            self._clean_settings.apply()
            runner = Runner(creation.build(self._problem.reference, self._reference_pins, undrawn), self._protocol)
            reference = race.Contestant(runner, self._clean_settings.apply, track, True, keeps_fastest=False)
            submission = race.Contestant(self._runner, own_settings.apply, track, True, keeps_fastest=False)
            seconds = race.race(reference, submission, track)
        finally:
            own_settings.apply()
        # The reference is in the submission's reach here, so the last call gets the verdict if none differs from it.
        kept = submission.farthest.results or dict([submission.last])
        stale = sorted(submission.stale_rounds)
        del track, runner, reference, submission
        rounds = [(number, self._save(outputs)) for number, outputs in kept.items()]
        return {"seconds": seconds, "rounds": rounds, "stale": stale}

    def own_kernel(self) -> Message:
        inputs = [tensor.to(self._device, copy=True) for tensor in self._inputs]
        self._announce("a profiled call of forward")
        coverage = coverage_of(lambda: self._runner(*inputs), self._device, self._builder.names)
        return {"coverage": coverage and asdict(coverage)}

    def _lacks_gpu(self, error: BaseException) -> bool:
        return self._device.type == "cpu" and WANTS_GPU.search(str(error)) is not None

    def _lacks_means(self, error: BaseException, evidence: str) -> bool:
        """Whether it might have run with another package installed, or with more disk."""
        is_full = NO_DISK.search(evidence) is not None or shutil.disk_usage(self._folder).free < LEAST_FREE_BYTES
        return is_full or isinstance(error, ModuleNotFoundError) or is_out_of_memory(error)

    def _reply(self, method: Callable[..., Message], arguments: dict[str, Any]) -> Message:
        try:
            return {"result": method(**arguments)}
        except Halt as halt:
            return {"halt": [halt.verdict, halt.summary, halt.evidence, halt.depends_on_machine]}
        except Mismatch as error:
            return {"mismatch": [error.tensor, error.text]}
        except BadCall as error:
            return {"bad_call": str(error)}
        except CompileError as error:
            return {"halt": [DOES_NOT_COMPILE, BUILD_FAILS, str(error)]}
        except (Exception, SystemExit) as error:
            evidence = _trace(error, self._path)
            if is_out_of_memory(error):
                return {"out_of_memory": evidence}
            if self._lacks_gpu(error):
                return {"halt": [INCONCLUSIVE, "it needs a GPU to be judged", evidence, True]}
            failure, step = self._failed_compilation
            if error is failure:
                return {"halt": [DOES_NOT_COMPILE, f"{step} failed", evidence, self._lacks_means(error, evidence)]}
            return {
                "halt": [CRASHED, f"it raised {type(error).__name__}", evidence, self._lacks_means(error, evidence)]
            }

    def serve(self) -> None:
        while True:
            name, arguments = self._connection.recv()
            self._outgoing.clear()
            reply = self._reply(getattr(self, name), arguments)
            if "halt" not in reply:
                release_cache()
            self._send(**reply)


def serve(descriptor: int) -> None:
    faulthandler.enable()
    faulthandler.register(INTERRUPT, chain=True)
    warnings.simplefilter("ignore")
    Worker(Connection(descriptor)).serve()
