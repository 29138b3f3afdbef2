.PHONY: bench-models bench-replica bench-hpa report-image

bench-models: bench-replica bench-hpa ## Check both of the replay's models against the real things

bench-replica: install ## Score the replica's latency curve against real load tests (needs ../shared/data)
	@$(BIN)/python -m benchmarks.models.replica

bench-hpa: tools ## Play one metric series to the real HPA and to its model (10 minutes)
	@exec $(BIN)/python -m benchmarks.models.hpa

CHROMIUM ?= chromium
report-image: install ## Take the picture of simulate's report again (needs Chromium and ../shared/data)
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	$(BIN)/readyby simulate docs/images/simulate-report.yaml --trace ../shared/data/traces/azure2024_code.csv \
		--start 2024-05-10T00:00:00Z --price H100-80GB=2.50 --report "$$folder/week.html" && \
	$(CHROMIUM) --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
		--disable-component-update --disable-sync $$([ $$(id -u) = 0 ] && echo --no-sandbox) \
		--user-data-dir="$$folder/profile" --hide-scrollbars --disable-lcd-text --window-size=1130,1280 \
		--screenshot=docs/images/simulate-report.png "file://$$folder/week.html"
