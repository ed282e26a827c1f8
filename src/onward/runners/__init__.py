"""This package is the only code that starts or stops processes.

An engine sees it as one `Runner` (`protocol.py`). `router.py` sends each attempt to a keeper on
this host or to a worker. A launch is started once at most, and always ends in a receipt.
"""
