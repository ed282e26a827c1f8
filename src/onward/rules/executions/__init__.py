"""The rules of an execution: which steps start, what a receipt means, and what a crash leads to.

Each rule takes an `ExecutionState` and changes it in memory. The state collects those changes, and
the caller saves them in one commit before it launches anything.
"""
