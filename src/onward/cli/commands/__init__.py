"""Each command is a function here, whose parameters are its flags. `cli/registry.py` lists them."""
