"""This package holds what all of Onward's processes share: engines, keepers and interpreters.

It owns the records that they exchange, the layout of the state folder and of a bucket, and a few
small tools. It imports nothing of Onward but `errors`. This file has no imports, so that a keeper
loads only the modules that it uses.
"""
