"""A simulated vLLM: its command line, scheduler, HTTP routes and metrics, with no model behind them."""
