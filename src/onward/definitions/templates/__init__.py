"""This package expands the `{{ }}` templates in a workflow, and tells what they refer to.

A template is expanded once, so data never becomes a template. It cannot change the values that it
reads, its work and its result are bounded, and a misspelt name is an error.
"""
