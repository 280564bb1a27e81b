"""What every imitation learner does around its own fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from preceptor_training.algorithms.imitation.choices import Choices
from preceptor_training.algorithms.imitation.demonstrations import Demonstrations, select_demonstrations
from preceptor_training.algorithms.imitation.descent import Fitted, held_out_likelihood
from preceptor_training.algorithms.imitation.history import WithHistory
from preceptor_training.algorithms.imitation.mixture import Mixture
from preceptor_training.algorithms.imitation.settings import NetworkSettings
from preceptor_training.algorithms.interface import Trained
from preceptor_training.algorithms.policy_module import PolicyModule
from preceptor_training.data.dataset import Dataset
from preceptor_training.progress import say


class Learnt(NamedTuple):
    graph: PolicyModule
    log_loss: float  # on held-out students, in nats a choice
    results: dict[str, Any]
    summary: list[str]


def imitate(
    datasets: Sequence[Dataset], settings: NetworkSettings, learn: Callable[[Demonstrations], Learnt]
) -> Trained:
    """Each tutor is learnt by itself, and has its own entry in the results."""
    trained = Trained({})
    for dataset in datasets:
        name = dataset.tutor.name
        shown = select_demonstrations(
            dataset.without_forced_steps(), settings.demonstrations, settings.chooser
        )
        say(f"Imitating {shown.imitated.sum():,} choices of {name}")
        learnt = learn(shown)
        trained.modules[name] = learnt.graph
        trained.results[name] = (
            shown.record() | learnt.results | {"held_out_log_loss": round(learnt.log_loss, 5)}
        )
        fit = f"Log loss in predicting held-out students' choices: {learnt.log_loss:.4f}"
        lines = [*shown.describe(), *learnt.summary, fit]
        trained.summary.extend([f"Tutor {name}", *(f"  {line}" for line in lines)])
    return trained


def mixture_of(shown: Demonstrations, fits: Mapping[int, Fitted], **strategies: Any) -> Mixture:
    heads = {level: fit.head for level, fit in fits.items()}
    return Mixture(heads, shown.choosers, len(shown.dataset.tutor.action_names), **strategies)


def one_strategy(
    shown: Demonstrations, levels: list[Choices], fits: list[Fitted], history: bool = False
) -> Learnt:
    graph = mixture_of(shown, {choices.level: fit for choices, fit in zip(levels, fits, strict=True)})
    loss = -float(held_out_likelihood(levels, fits).mean())
    return Learnt(WithHistory(graph) if history else graph, loss, {}, [])
