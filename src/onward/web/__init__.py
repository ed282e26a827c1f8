"""This package is the server's front end: the console, the HTTP API and webhooks.

It parses requests, checks the caller's role and writes replies. It holds no rule, and reaches the
rest of Onward only through `onward.project`.
"""
