"""Builds any of transformers' architectures small, with random weights, and finds it inputs."""

import inspect

import torch
from transformers import CONFIG_MAPPING, AutoModel, PreTrainedConfig
from transformers.models.auto import modeling_auto

LENGTH, MOST_PARAMETERS = 14, 30_000_000
# A setting has one of these sizes if its name ends so. The first that fits counts.
SIZES = {
    "key_value_heads num_kv_heads": 2,
    "attention_heads num_heads n_head n_heads": 4,
    "qk_rope_head_dim qk_nope_head_dim": 8,
    "head_dim d_kv head_size lora_rank rotary_dim": 16,
    "intermediate_size ffn_dim d_ff ffn_hidden_size n_inner mlp_dim dim_feedforward": 48,
    "hidden_size d_model n_embd embed_dim embedding_size hidden_dim projection_dim": 64,
    "num_experts_per_tok num_experts_per_token top_k moe_k": 2,
    "n_group topk_group n_shared_experts": 1,
    "num_experts num_local_experts n_routed_experts": 4,
    "vocab_size vocab_size_per_layer_input": 300,
    "hidden_layers encoder_layers decoder_layers n_layer n_layers num_layers depth": 2,
    "sliding_window attention_chunk_size local_attention": 6,
    "max_source_positions": 20,
    "width_coefficient depth_coefficient": 0.25,
    "speaking_rate": 100.0,
    "image_size": 32,
    "patch_size": 8,
}
UNSET = ("head_dim", "key_value_heads", "experts", "experts_per_tok", "vocab_size")  # by default
KINDS = sorted(
    {*modeling_auto.MODEL_MAPPING_NAMES, *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES}
)


def _smaller(name, value):
    if type(value) not in (int, float) and (value is not None or not name.endswith(UNSET)):
        return value
    if name.endswith(("token_id", "token_index")):
        return value if value < 3 else 290 + value % 10
    return next((n for ends, n in SIZES.items() if name.endswith(tuple(ends.split()))), value)


def _shrink(config, keeps):
    settings = vars(config)
    layers = getattr(config, "num_hidden_layers", None)
    # Each kind of layer stays, such as one with a window and one without.
    kinds = settings.get("layer_types") or []
    kept = sorted({0, len(kinds) - 1, *map(kinds.index, kinds)}) if kinds else [0, 1]
    for name, value in settings.items():
        if isinstance(value, PreTrainedConfig):
            _shrink(value, keeps)
        elif isinstance(value, list | tuple) and len(value) == layers and layers > 4:
            settings[name] = [value[n] for n in kept]
        elif not name.endswith(keeps):
            settings[name] = _smaller(name, value)
    if type(layers) is int and layers > 4 and kinds:
        config.num_hidden_layers = len(kept)
    if (
        (rope := settings.get("rope_parameters"))
        and "vl" in config.model_type
        and "head_dim" not in keeps
    ):
        rope["mrope_section"] = [2, 3, 3]
    if "kv_lora_rank" in settings:
        config.num_key_value_heads = config.num_attention_heads
        settings |= {"qk_head_dim": 16, "head_dim": 8}


def small_configs(kind):
    """Guesses, of which the first that runs under eager attention is used."""
    for keeps in (
        (),
        ("image_size", "patch_size"),
        ("key_value_heads", "head_dim", "hidden_size"),
        ("hidden_layers", "key_value_heads"),
    ):
        config = CONFIG_MAPPING[kind]()
        _shrink(config, keeps)
        yield config


def build(config, attention):
    mapping = modeling_auto.MODEL_MAPPING
    auto = AutoModel if type(config) in mapping else modeling_auto.AutoModelForCausalLM
    return auto.from_config(config, attn_implementation=attention, dtype=torch.float32).eval()


def randomise(model):
    """Weights as they are first made leave attention nearly uniform, or switched off."""
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.ndim > 1 and weight.numel() and weight.is_floating_point():
            weight.normal_(0, weight[0].numel() ** -0.5, generator=generator)
        elif weight.is_floating_point():
            weight.add_(torch.rand(weight.shape, generator=generator) / 5)


def _setting(config, name, default):
    for own in (
        getattr(config, "vision_config", None),
        getattr(config, "audio_config", None),
        config,
    ):
        if (value := getattr(own, name, None)) is not None:
            return value
    return default


def input_sets(model):
    """Guesses again, each a method and its arguments."""
    config, generator = model.config, torch.Generator().manual_seed(0)
    size = _setting(config, "image_size", 32)
    size = size if type(size) is int else [min(side, 64) for side in size]
    patch_size = _setting(config, "patch_size", None)
    if type(size) is type(patch_size) is int and size > 100 * patch_size:
        size = 4 * patch_size  # or eager attention's scores would take gigabytes
    picture = (_setting(config, "num_channels", 3), *((size, size) if type(size) is int else size))
    bins, frames = (
        _setting(config, "num_mel_bins", 80),
        2 * _setting(config, "max_source_positions", 20),
    )
    text = {
        name: torch.randint(3, 90, (2, LENGTH), generator=generator)
        for name in ("input_ids", "decoder_input_ids")
    }
    takes = inspect.signature(model.forward).parameters
    video = (_setting(config, "num_frames", 2), *picture)
    for shapes in (
        {"pixel_values": picture, "input_values": (3840,), "input_features": (bins, frames)},
        {},
        {
            "pixel_values": video,
            "pixel_values_videos": video,
            "input_values": (1, 3840),
            "input_features": (frames, _setting(config, "feature_projection_input_dim", bins)),
        },
    ):
        others = {
            n: torch.randn(2, *s, generator=generator) for n, s in shapes.items() if n in takes
        }
        yield "forward", {name: x for name, x in (text | others).items() if name in takes}
    if hasattr(model, "get_text_features"):
        yield "get_text_features", {"input_ids": text["input_ids"]}
    if "grid_thw" in takes:  # two pictures of 4 by 4 patches, packed
        patch = (
            3 * _setting(config, "temporal_patch_size", 1) * _setting(config, "patch_size", 8) ** 2
        )
        patches = torch.randn(32, patch, generator=generator)
        yield "forward", {next(iter(takes)): patches, "grid_thw": torch.tensor([[1, 4, 4]] * 2)}
