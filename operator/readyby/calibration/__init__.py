"""Measures what one replica sustains at the slo, from saved load tests or by running one."""
