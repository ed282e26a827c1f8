"""Checks that need no program of the user's. They run in interpreters, like Python steps.

Each returns `{"holds": bool, "says": text}`, or `{"error": text}` if it could not find out.
"""
