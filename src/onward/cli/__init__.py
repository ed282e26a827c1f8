"""This package is the `onward` command. It parses and prints, and acts only through `project`.

Results go to standard output, and all else to standard error.
"""
