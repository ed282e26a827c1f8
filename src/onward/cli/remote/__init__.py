"""This package gives the commands `Project`'s operations through a server's HTTP API."""
