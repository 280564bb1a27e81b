"""Reward redistribution: our own first stage, which the MTL-BIM paper does not have.

One noisy return for each student is too little to train a network on. This stage replaces it with a reward
for every action at every decision: the action's advantage A(s, a) over the logging policy. By the performance
difference lemma (Kakade and Langford, 2002), these rewards sum along any policy's episodes to its expected
gain over the logging policy. An R-learner (Nie and Wager, 2021) estimates them:

    return to go - baseline(history) = sum over actions a of (1[a taken] - propensity(a)) * A(s, a) + noise

`covariates` describes each decision's history, `residuals` computes the left side, `basis_functions` spans A,
and `advantage_model` fits it and transfers it between tutors.
"""
