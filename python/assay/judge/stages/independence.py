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
from assay.judge.worker.tiles import Tiling


def own_result(trials: Trials, trial: Trial) -> Tensors:
    """PyTorch's, on the whole batch that the submission meets."""
    protocol = (trial.survey or trials.survey).protocol
    inputs = [tensor.to(protocol.device) for tensor in trial.inputs]
    inputs = trial.tiling.spread(inputs) if trial.tiling else inputs
    return Runner(trials.reference_for(trial), protocol)(*inputs)


def misses(trials: Trials, truth: Truth | Slabs, outputs: Tensors) -> bool:
    try:
        return truth.check(already_launched(outputs), trials.precision, trials.precision_met, False).status == "failed"
    except Mismatch:
        return True


def _tiles_pass(trials: Trials, trial: Trial, tiling: Tiling, truth: Truth | Slabs) -> bool:
    tiles = tiling.tiles(own_result(trials, trial)).values()
    return not any(any(map(distance, tile, truth.stock_outputs)) and misses(trials, truth, tile) for tile in tiles)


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
        trials.tilings_hold[trial.key] = _tiles_pass(trials, trial, trial.tiling, truth)
        release_cache()
    return (trial, truth) if trials.tilings_hold[trial.key] else with_truth(trials, undivided(trials, trial))


def slabs_are_wrong(trials: Trials, trial: Trial, truth: Truth | Slabs) -> bool:
    """Whether PyTorch's own result for the whole batch fails on them. That takes as long as a trial."""
    if not isinstance(truth, Slabs):
        return False
    are_wrong = misses(trials, truth, own_result(trials, trial))
    release_cache()
    return are_wrong
