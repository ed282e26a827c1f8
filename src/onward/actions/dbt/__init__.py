"""This package runs one dbt for the parts of a batch, and tells the keeper how each one fares."""
