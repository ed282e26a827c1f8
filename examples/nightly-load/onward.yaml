pools:
  warehouse: 1  # one writer at a time, also during a backfill
