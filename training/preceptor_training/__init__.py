"""The offline side: datasets, learners, simulation and evaluation."""
