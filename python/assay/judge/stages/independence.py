"""A truth made from a part of the batch presumes independent samples. Extreme values may show that they are not."""

from dataclasses import replace

from assay._bridge import Tensors
from assay.checking.errors import Mismatch
from assay.checking.memory import release_cache
from assay.checking.pipeline import already_launched
from assay.checking.running import Runner
from assay.checking.truth import Truth
from assay.judge.stages.slabs import Slabs
from assay.judge.stages.trials import Trial, Trials
from assay.judge.worker.distances import distance

# PyTorch's results for two batch sizes are within this distance, unless it rounds them very differently.
NEAR = 1e-4


def own_result(trials: Trials, trial: Trial) -> Tensors:
    """PyTorch's, on the whole batch that the submission meets."""
    protocol = (trial.survey or trials.survey).protocol
    inputs = [tensor.to(protocol.device) for tensor in trial.inputs]
    inputs = trial.tiling.spread(inputs) if trial.tiling else inputs
    return Runner(trials.reference_for(trial), protocol)(*inputs)


def _holds(trials: Trials, trial: Trial, truth: Truth | Slabs, may_be_near: bool) -> bool:
    outputs = own_result(trials, trial)
    parts = list(trial.tiling.tiles(outputs).values()) if trial.tiling else [outputs]
    pairs = (pair for part in parts for pair in zip(part, truth.stock_outputs, strict=False))
    if may_be_near and all(distance(*pair) <= NEAR for pair in pairs):
        return True
    try:
        return not any(misses(trials, truth, part) for part in parts)
    except Mismatch:
        return False


def misses(trials: Trials, truth: Truth | Slabs, outputs: Tensors) -> bool:
    return truth.check(already_launched(outputs), trials.precision, trials.precision, False).status == "failed"


def undivided(trials: Trials, trial: Trial) -> Trial:
    """The same call of the submission, with a truth in one piece."""
    inputs = trial.tiling.spread(trial.inputs) if trial.tiling else trial.inputs
    survey = replace(trials.survey, output_batch_axes=None)
    return trial.varied("undivided", inputs=[t.to(survey.home) for t in inputs], survey=survey, tiling=None)


def with_truth(trials: Trials, trial: Trial) -> tuple[Trial, Truth | Slabs]:
    """A trial of few samples becomes undivided if PyTorch's own result for the whole batch is not theirs, repeated."""
    truth = trials.truth_of(trial)
    if trial.tiling is None:
        return trial, truth
    if trial.key not in trials.tilings_hold:
        trials.tilings_hold[trial.key] = _holds(trials, trial, truth, may_be_near=True)
        release_cache()
    return (trial, truth) if trials.tilings_hold[trial.key] else with_truth(trials, undivided(trials, trial))


def is_to_blame(trials: Trials, trial: Trial, truth: Truth | Slabs) -> bool:
    """For a trial that failed: whether it did so because its truth was made from parts of the batch."""
    try:
        return (trial.tiling is not None or isinstance(truth, Slabs)) and not _holds(trials, trial, truth, False)
    finally:
        release_cache()
