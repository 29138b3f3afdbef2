"""The encoders that turn images and sound into tokens."""

from readyby.sizing.config import Config, NotUnderstoodError
from readyby.sizing.shape import Split, Tensor, Tower

_GATED_TYPES = ("qwen2_5_vl", "pixtral", "gemma4_vision", "glm4v")
# vLLM runs Transformers' own code for these, which is not split across GPUs.
_UNSPLIT_TYPES = ("gemma4",)
# Encoders that merge patches take images at their own size, up to this. It is set outside config.json.
_LARGEST_IMAGE_TOKENS = 16384


def read_towers(root: Config, text_hidden: int) -> tuple[tuple[Tower, ...], list[str]]:
    """Also a warning for each tower that could not be read."""
    towers, warnings = [], []
    for key in filter(root.has, ("vision_config", "audio_config")):
        try:
            towers.append(_tower(root, root.section(key), text_hidden))
        except NotUnderstoodError as error:
            warnings.append(f"The plan leaves out an encoder, often 1 to 2 GiB, because {key} {error}.")
    return tuple(towers), warnings


def _tower(root: Config, tower: Config, text_hidden: int) -> Tower:
    kind = tower.text("model_type") or root.text("model_type")
    hidden = tower.count("embed_dim", "hidden_size", "d_model")
    layers = tower.count("num_hidden_layers", "depth", "encoder_layers")
    width = tower.count("intermediate_size", "encoder_ffn_dim", default=4 * hidden)
    width *= 3 if kind.startswith(_GATED_TYPES) else 2
    merged = hidden * tower.count("spatial_merge_size", default=1) ** 2
    projectors = 1 + len(tower.items("deepstack_visual_indexes", of=int))
    pixels = 3 * tower.count("patch_size", default=14) ** 2 * tower.count("temporal_patch_size", default=1)
    positions = tower.optional_count("num_position_embeddings") + 2 * tower.optional_count("position_embedding_size")
    split = Split.WHOLE if kind.startswith(_UNSPLIT_TYPES) else Split.ROWS
    tensors = (
        Tensor("tower.layers", 4 * hidden + width, hidden, split, copies=layers),
        Tensor("tower.projector", merged + text_hidden, merged, split, copies=projectors),
        Tensor("tower.positions", positions + pixels, hidden),
    )
    return Tower(
        tensors,
        _patches_per_token(root, tower),
        _LARGEST_IMAGE_TOKENS if tower.has("spatial_merge_size") else 0,
        split_elements_per_patch=width if split is Split.ROWS else 0,
        whole_elements_per_patch=5 * hidden + pixels + (0 if split is Split.ROWS else width),
    )


def _patches_per_token(root: Config, tower: Config) -> int:
    if tokens := root.optional_count("mm_tokens_per_image"):
        return max(1, (tower.optional_count("image_size") // tower.count("patch_size", default=14)) ** 2 // tokens)
    side = tower.optional_count("spatial_merge_size", "pooling_kernel_size") or root.optional_count(
        "spatial_merge_size"
    )
    return (side or (2 if tower.has("pixel_shuffle_ratio") else 1)) ** 2
