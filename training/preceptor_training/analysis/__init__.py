"""The analysis of a classroom study: its units, outcomes, tests and report."""
