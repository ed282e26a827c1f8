"""This package lets several hosts share one PostgreSQL ledger.

It gives the engine the same three things that file locks give it on one host: who is alive
(`leases.py`), who leads (`leader.py`) and a fence for each launch. `remote_attempts.py` carries
receipts and stop requests between hosts. The engine's turn does not know that hosts exist.
"""
