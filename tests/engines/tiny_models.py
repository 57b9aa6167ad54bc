"""Configurations of models that are small enough to compile quickly. The engines fill them with dummy weights."""

LAYERS, HIDDEN, INTERMEDIATE, HEADS, VOCABULARY = 4, 128, 256, 2, 256

#: vLLM runs it through the code of Hugging Face, and does not keep it compiled ahead of time.
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "intermediate_size": INTERMEDIATE,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "torch_dtype": "bfloat16",
    "hidden_act": "silu",
}

#: The same layers, in vLLM's own code.
MISTRAL = LLAMA | {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": None}

#: A mixture of experts, with a shared expert beside the routed ones.
QWEN_MOE = LLAMA | {
    "architectures": ["Qwen2MoeForCausalLM"],
    "model_type": "qwen2_moe",
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": INTERMEDIATE,
    "decoder_sparse_step": 1,
}

#: A Llama layer's matrix products in running order, with the sizes of their weights.
PROJECTIONS = {
    "self_attn/qkv_proj": (HIDDEN, 3 * HIDDEN),
    "self_attn/o_proj": (HIDDEN, HIDDEN),
    "mlp/gate_up_proj": (HIDDEN, 2 * INTERMEDIATE),
    "mlp/down_proj": (INTERMEDIATE, HIDDEN),
}
LAYER_PATHS = [f"model/layers.{number}" for number in range(LAYERS)]
PRODUCTS = [f"{layer}/{name}" for layer in LAYER_PATHS for name in PROJECTIONS] + ["logits_processor"]
