"""This package joins the rules to the world: it reads, asks the rules, commits, and then acts.

`engine.py` is the turn that does so, and `run_modes.py` keeps it turning. `wiring.py` builds the
parts that the settings ask for, and `services.py` hands each of them just what it needs.
"""
