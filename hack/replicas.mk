test-vllm: tools .venv-vllm-cpu/.built

.venv-vllm-cpu/.built: tests_vllm/build_cpu_vllm.sh | $(INSTALLED) .venv-vllm/.installed
	$< $(BIN)/python .venv-vllm $(@D)
	@touch $@
