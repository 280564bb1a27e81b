"""The EM-EDM paper's comparison of imitation learners, and its description of the strategies found."""
