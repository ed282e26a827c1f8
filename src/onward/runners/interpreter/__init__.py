"""A warm interpreter: calls the functions of one module's Python steps, one at a time.

It needs only the standard library, so any Python that Onward supports can run `start.py`.
"""
