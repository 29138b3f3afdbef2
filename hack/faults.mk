.PHONY: soak
soak: tools ## Meet 20 minutes of random edits and faults; SOAK="--seed 2 --minutes 5" changes them
	$(BIN)/python -u -m benchmarks.soak $(SOAK)
