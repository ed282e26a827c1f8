"""The real engine, rules and ledger, on fake hosts whose every choice comes from one seed."""
