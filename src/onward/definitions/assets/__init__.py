"""This package compiles the files in `resources/`, and dbt projects, into a graph of assets.

`load` reads the files, `bind` fills in conditions and syncs for each asset, and `compile` builds
the `Graph`. A graph that it returns has no cycle and no unknown name. It describes checks and
syncs, and never runs one.
"""
