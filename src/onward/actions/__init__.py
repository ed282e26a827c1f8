"""This package does the work of the built-in step types and of the built-in checks of assets.

It runs in interpreters, and the engine never imports it: a job names a function here as text. The
names of those functions' arguments must not change, since a job may come from another release. The
keys that a step has in YAML are declared in `definitions.steps`.
"""
