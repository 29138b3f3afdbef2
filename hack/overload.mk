.PHONY: bench-gateway

bench-gateway: install ## Measure the gateway's delay, and each overload choice under a burst (needs HAProxy; 7 minutes)
	$(BIN)/python -m benchmarks.gateway
