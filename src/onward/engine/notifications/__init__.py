"""This package delivers notifications, at least once each.

A notification is committed to the outbox with the event that it tells of. A courier process sends
it from there, so that no channel can hold up an engine.
"""
