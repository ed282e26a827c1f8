"""Resource files, and dbt projects, into a checked graph of assets."""
