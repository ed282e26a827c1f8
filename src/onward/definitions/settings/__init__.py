"""This package reads a project's settings from `onward.yaml` and the environment.

`model` owns `Settings`, and `notify` and `temporal` each own the key of that name. Every setting
has a default, so a project needs no such file.
"""
