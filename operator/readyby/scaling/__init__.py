"""Pure: from a policy, an observation and the time to a replica count."""
