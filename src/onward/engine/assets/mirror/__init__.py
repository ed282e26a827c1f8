"""This package keeps a copy of the assets' state in a bucket, for a ledger whose disk may be lost.

One disk at a time holds the bucket's lease and writes the copy. No sync starts before the copy
knows of it, so a restart on an empty disk knows of every sync that may have run.
"""
