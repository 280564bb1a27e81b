"""Evaluation on real logs: train on half of Deep Thought's students, and evaluate on the other half.

python -m benchmarks.evaluation.deep_thought
"""

from benchmarks.imitation.real import imported
from preceptor_training.algorithms.bundling import train
from preceptor_training.evaluation.evaluation import evaluate

POLICIES = [("linear", {}), ("constant", {"action": "PS"}), ("constant", {"action": "WE"})]


def main() -> None:
    dataset = imported("deep_thought")
    half = dataset.select(dataset.folds(2, seed=0) == 0)
    for algorithm, settings in POLICIES:
        # The whole log is passed: evaluation leaves out by itself the students that training saw.
        result = evaluate(train(algorithm, [half], settings).bundle, dataset)
        print(algorithm, settings, result.summary, *result.notes, sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
