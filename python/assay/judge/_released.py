"""Keeps the modules of release 0.1, which all lay directly in assay.judge, importable under their names."""

import importlib
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "assay.judge"
# Where each module's names are now.
HOMES = {
    "constancy": ("assay.judge.stages.constancy",),
    "creation": ("assay.judge.parameters.creation",),
    "description": ("assay.checking.description",),
    "examiner": ("assay.judge.stages.examiner",),
    "extensions": ("assay.judge.worker.extensions",),
    "families": ("assay.judge.parameters.families", "assay.checking.families"),
    "keeper": ("assay.judge.worker.keeper",),
    "launches": ("assay.judge.worker.launches",),
    "limits": ("assay.judge.stages.limits",),
    "matching": ("assay.judge.parameters.matching",),
    "memory": ("assay.checking.memory", "assay.judge.worker.transfer"),
    "modules": ("assay.checking.running", "assay.checking.switches", "assay.judge.formats.problem"),
    "pools": ("assay.judge.batch.pools",),
    "process": ("assay.judge.worker.process",),
    "race": ("assay.judge.worker.race",),
    "runs": ("assay.judge.formats.runs",),
    "session": ("assay.judge.pipeline",),
    "speed": ("assay.judge.stages.speed",),
    "structure": ("assay.checking.structure",),
    "survey": ("assay.checking.survey", "assay.checking.batches"),
    "trials": ("assay.judge.stages.trials",),
    "truth": ("assay.judge._released_truth", "assay.checking.truth"),
    "watching": ("assay.checking.watching",),
    "widening": ("assay.checking.widening",),
}


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, module = fullname.rpartition(".")
        return ModuleSpec(fullname, self) if package == PACKAGE and module in HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.rpartition(".")[2]
        homes = [importlib.import_module(home) for home in HOMES[name]]
        if len(homes) == 1:
            # The very same module, so that an attribute which is set reaches the code that reads it.
            sys.modules[module.__name__] = homes[0]
        for home in reversed(homes):
            vars(module).update({key: value for key, value in vars(home).items() if not key.startswith("__")})


def install() -> None:
    # Last, so that a module which exists is found first.
    sys.meta_path.append(_Forwarder())
