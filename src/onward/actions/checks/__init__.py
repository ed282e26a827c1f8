"""This package holds the checks of assets that need no program of the user's.

They run in interpreters, like Python steps, and only read. Each returns `{"holds": bool, "says":
text}`, or `{"error": text}` if it could not find out. The names of their arguments are part of an
asset's hash, so they must not change.
"""
