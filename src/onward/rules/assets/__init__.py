"""The rules that keep assets Ready: what is evaluated or synced next, and what a restart keeps.

`reconcile.py` is the way in. It is told of receipts and of the ends of syncs, changes the assets'
records in memory, and says which checks and syncs start. Nothing syncs before its upstreams
are Ready.
"""
