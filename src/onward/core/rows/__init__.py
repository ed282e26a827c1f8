"""This package reads the rows of a CSV file, a JSON Lines file or a workbook, one at a time.

Loops, reports and `sql` loads all read through it. It guesses nothing: what is ambiguous is refused
with the key that settles it. A refusal may come after any row, so act only on a whole file.
"""
