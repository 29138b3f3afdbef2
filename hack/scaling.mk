.PHONY: bench-scaling
bench-scaling: install ## Replay traces through the scaler and its rivals, against the targets (ARGS=--help)
	$(BIN)/python -m benchmarks.scaling $(ARGS)
