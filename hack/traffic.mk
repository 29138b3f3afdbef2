.PHONY: bench-profile

bench-profile: install ## Time readyby profile over ten million rows, and measure its memory
	@$(BIN)/python -m benchmarks.profile
