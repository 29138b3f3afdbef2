"""The readyby command."""
