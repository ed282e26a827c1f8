"""This package turns workflow files into validated definitions, and a definition into a plan.

A `Catalog` reads the files. A `Definition` is one workflow with the modules that it reaches, as the
ledger stores it, so an edit to a file does not change it. A `Plan` spells a definition out as the
steps that an execution runs.
"""
