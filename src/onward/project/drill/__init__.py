"""A crash test of a workflow, in a scratch state folder."""
