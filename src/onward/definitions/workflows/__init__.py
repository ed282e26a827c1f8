"""Workflow files into checked definitions, and a definition into a plan."""
