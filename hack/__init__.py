"""Project chores: generated files and opt-in checks."""
