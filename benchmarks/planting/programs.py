"""Working training programs on `transformers`, built from tiny configurations."""

SIZES = {
    "vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0,
    "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
TOKENS = "torch.randint(3, 64, (2, 8))"
LABELS = "labels=torch.tensor([0, 1])"
SEQUENCES = {
    "decoder_start_token_id": 1,
    "d_ff": 32,
    "d_kv": 8,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}
SEQUENCES |= {"num_decoder_layers": 2, "decoder_layers": 2, "decoder_attention_heads": 2}
EXPERTS = {
    "num_local_experts": 2,
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
}
SOUND = {
    "conv_dim": [8, 8],
    "conv_kernel": [4, 3],
    "conv_stride": [2, 2],
    "num_conv_pos_embeddings": 4,
}
SOUND |= {"num_conv_pos_embedding_groups": 2, "mask_time_prob": 0.0, "layerdrop": 0.0}
# task, its inputs, further settings, architectures
FAMILIES = (
    ("CausalLM", f"(x := {TOKENS}), labels=x", {},
     "llama mistral qwen2 gemma phi gpt2 gpt_neox olmo stablelm starcoder2 granite qwen3 cohere"),
    ("CausalLM", f"(x := {TOKENS}), labels=x", EXPERTS, "mixtral olmoe qwen3_moe"),
    ("SequenceClassification", f"{TOKENS}, {LABELS}", {}, "bert roberta electra ernie mpnet"),
    ("Seq2SeqLM", f"(x := {TOKENS}), labels=x", SEQUENCES, "t5 bart pegasus"),
    ("ImageClassification", f"torch.randn(2, 3, 8, 8), {LABELS}", {"image_size": 8, "patch_size": 4},
     "vit deit beit dinov2"),
    ("AudioClassification", f"torch.randn(2, 64), {LABELS}", SOUND, "wav2vec2 hubert"),
)  # fmt: skip
# The model's file is loaded from beside the script, so that a plant never touches the installed one.
PROGRAM = """\
import importlib.util, sys
import torch, transformers

name = "transformers.models.{name}.modeling_{name}"
spec = importlib.util.spec_from_file_location(name, "model.py")
sys.modules[name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[name])
torch.manual_seed(0)
config = transformers.AutoConfig.for_model({name!r}, **{settings!r})
kind = transformers.AutoModelFor{task}._model_mapping._model_mapping[{name!r}]
model = getattr(sys.modules[name], kind if isinstance(kind, str) else kind[0])(config).train()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
average = 0
for step in range(12):
    loss = model({inputs}).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average = 0.9 * average + 0.1 * loss.detach()
"""
PROGRAMS = {
    name: PROGRAM.format(name=name, settings=SIZES | settings, task=task, inputs=inputs)
    for task, inputs, settings, names in FAMILIES
    for name in names.split()
}
