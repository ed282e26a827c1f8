"""This package takes up the executions whose engine is gone.

`orphans.py` records what became of them, and starts nothing. `undecided.py` then asks
`rules/executions/recovery.py` whether each may resume, with the facts of `facts.py`.
"""
