.PHONY: bench-models bench-replica bench-hpa

bench-models: bench-replica bench-hpa ## Check both of the replay's models against the real things

bench-replica: install ## Score the replica's latency curve against real load tests (needs ../shared/data)
	@$(BIN)/python -m benchmarks.models.replica

bench-hpa: tools ## Play one metric series to the real HPA and to its model (10 minutes)
	@exec $(BIN)/python -m benchmarks.models.hpa
