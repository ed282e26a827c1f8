"""The copy of the assets' state in a bucket, for a ledger whose disk may be lost."""
