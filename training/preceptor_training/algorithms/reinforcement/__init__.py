"""The reinforcement learning baselines, and what they share with `mtl-bim`.

`experience` and `returns` prepare a log. `advantages` turns estimated advantages into a policy. `linear` is
an R-learner, and `dqn`, `cql` and `cql_t` are settings of `q_learning`.
"""
