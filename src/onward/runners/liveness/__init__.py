"""This package tells who is alive, and until when a host may start steps.

On one host a process is alive while it holds a file lock. Across hosts it takes a lease, whose
holder writes a fence that its keepers read before and while they run a step.
"""
