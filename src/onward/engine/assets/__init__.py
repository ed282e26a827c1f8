"""This package keeps assets Ready, by running the rules of `rules/assets` in an engine's turn.

Only the leader does so. A sync is an execution like any other, and a check is a launch that is
never recorded.
"""
