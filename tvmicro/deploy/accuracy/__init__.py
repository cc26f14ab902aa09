"""Whether a model still does its job: on labelled data, and beside the model that it was made from."""

from tvmicro.deploy.accuracy.evaluation import Judging, Tally, evaluate, real_samples
from tvmicro.deploy.accuracy.results import Evaluation
from tvmicro.deploy.accuracy.sensitivity import affordable_samples, rank_layers

__all__ = ["Evaluation", "Judging", "Tally", "affordable_samples", "evaluate", "rank_layers", "real_samples"]
