"""Imitation learners: `bc`, `edm`, `gail`, `airl`, and the mixture `em_edm`.

Each learner's module holds its objective. They share one policy class, so that a comparison of them is a
comparison of objectives:

- `demonstrations` selects the episodes, and whose choices in them to imitate.
- `choices` turns those choices into tensors.
- `ard_regression` fits a softmax regression that finds the relevant features.
- `ensemble` trains small networks on those features, and blends them with the regression.
- `imitator` runs a learner on each tutor, and wraps the result for export.
"""
