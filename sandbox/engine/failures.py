"""The ways in which vLLM dies, in the words by which an operator tells them apart."""

# Llama 3 8B's, to give a made-up failure plausible figures.
_GIB_PER_TOKEN = 2**-13


class EngineFailure(Exception):
    """The engine logs this and exits with status 1."""


def too_little_free_memory(free_gib: float, total_gib: float, utilization: float) -> EngineFailure:
    return EngineFailure(
        f"ValueError: Free memory on device ({free_gib:.2f}/{total_gib:.2f} GiB) on startup is less than desired GPU "
        f"memory utilization ({utilization}, {total_gib * utilization:.2f} GiB)."
    )


def out_of_memory(total_gib: float) -> EngineFailure:
    return EngineFailure(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 896.00 MiB. "
        f"GPU 0 has a total capacity of {total_gib:.2f} GiB of which 112.00 MiB is free."
    )


def weights_do_not_fit(total_gib: float) -> EngineFailure:
    return EngineFailure(f"Failed to load model - not enough GPU memory.\n{out_of_memory(total_gib)}")


def no_cache_blocks() -> EngineFailure:
    return EngineFailure("ValueError: No available memory for the cache blocks.")


def context_does_not_fit(max_model_len: int, cache_tokens: int) -> EngineFailure:
    return EngineFailure(
        f"ValueError: To serve at least one request with the model's max seq len ({max_model_len}), "
        f"({max_model_len * _GIB_PER_TOKEN:.2f} GiB KV cache is needed, which is larger than the available KV cache "
        f"memory ({cache_tokens * _GIB_PER_TOKEN:.2f} GiB). Based on the available memory, the estimated maximum model "
        f"length is {cache_tokens}."
    )


def beyond_model_limit(max_model_len: int, limit: int) -> EngineFailure:
    return EngineFailure(
        f"ValueError: User-specified max_model_len ({max_model_len}) is greater than the derived max_model_len "
        f"(max_position_embeddings={limit} in model's config.json)."
    )


def sampler_out_of_memory(max_sequences: int) -> EngineFailure:
    return EngineFailure(
        f"RuntimeError: CUDA out of memory occurred when warming up sampler with {max_sequences} dummy requests."
    )


def too_few_mamba_blocks(max_sequences: int) -> EngineFailure:
    return EngineFailure(
        f"ValueError: max_num_seqs ({max_sequences}) exceeds available Mamba cache blocks ({max_sequences // 2})."
    )
