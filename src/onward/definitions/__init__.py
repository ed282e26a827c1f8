"""This package reads a project's YAML files, and turns them into validated models.

Its packages own the settings, templates, step types, workflows and assets. The modules beside them
hold what all of those share, such as parsing and the types of fields. A mistake in a file is
reported with its line. Nothing here runs a step or opens the ledger.
"""
