.PHONY: bench-operator

bench-operator: tools ## Measure the operator at 100 and 1,000 LLMDeployments (about 20 minutes)
	@$(BIN)/python -m benchmarks.fleet $(ARGS)
