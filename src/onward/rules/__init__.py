"""This package holds every decision, as functions of what they are given.

Nothing here touches a clock, a file, a process or a database, or calls a plug-in. So the same
records always lead to the same decision, before a crash and after it.
"""
