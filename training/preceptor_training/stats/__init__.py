"""The statistical routines that the learners, the evaluator and the importer share."""
