"""The encoders that turn images and sound into tokens."""

from readyby.sizing.config import Config, NotUnderstoodError
from readyby.sizing.shape import Split, Tensor

_GATED_TYPES = ("qwen2_5_vl", "pixtral", "gemma4_vision", "glm4v")


def read_towers(root: Config, text_hidden: int) -> tuple[tuple[Tensor, ...], list[str]]:
    """The towers' tensors, and a warning for each tower that could not be read."""
    tensors: list[Tensor] = []
    warnings = []
    for key in ("vision_config", "audio_config"):
        if not root.has(key):
            continue
        try:
            tensors += _tower(root.section(key), root.text("model_type"), text_hidden)
        except NotUnderstoodError as error:
            warnings.append(f"The weights leave out an encoder, often 1 to 2 GiB, because {key} {error}.")
    return tuple(tensors), warnings


def _tower(tower: Config, model_type: str, text_hidden: int) -> list[Tensor]:
    hidden = tower.count("embed_dim", "hidden_size", "d_model")
    layers = tower.count("num_hidden_layers", "depth", "encoder_layers")
    width = tower.count("intermediate_size", "encoder_ffn_dim", default=4 * hidden)
    matrices = 3 if (tower.text("model_type") or model_type).startswith(_GATED_TYPES) else 2
    merged = hidden * tower.count("spatial_merge_size", default=1) ** 2
    projectors = 1 + len(tower.items("deepstack_visual_indexes", of=int))
    positions = tower.optional_count("num_position_embeddings") + 2 * tower.optional_count("position_embedding_size")
    return [
        Tensor("tower.layers", 4 * hidden + matrices * width, hidden, Split.ROWS, copies=layers),
        Tensor("tower.projector", merged + text_hidden, merged, Split.ROWS, copies=projectors),
        Tensor("tower.positions", positions + 3 * tower.count("patch_size", default=14) ** 2, hidden),
    ]
