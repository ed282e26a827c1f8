"""This package notices edits to definition files, and loads them while the engine goes on."""
