"""Workflows written in Python: the decorators, and the replay of a flow's body.

It needs only the standard library, so it works in a step's own virtual environment.
"""
