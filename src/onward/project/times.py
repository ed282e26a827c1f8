"""Reading a time as people write it, in the same way as workflow files do."""

from onward.definitions.times import parse_time, zone_named

__all__ = ["parse_time", "zone_named"]
