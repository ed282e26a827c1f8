"""This package shows how an execution goes on, as plain lines or redrawn on a terminal."""
