"""This package queues the executions that schedules, webhooks, assets and `after` ask for.

Each is committed together with the record that its occasion was served, so none is started twice.
"""
