"""This package reads a project's settings from `onward.yaml` and the environment.

`model` owns `Settings`, and `location` finds the state folder without it. Each other module owns
the key of its name. Every setting has a default, so a project needs no such file.
"""
