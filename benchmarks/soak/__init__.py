"""`make soak`: one operator under seeded edits and faults, with traffic flowing."""
