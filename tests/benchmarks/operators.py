"""The operators of the benchmark suite. Importing them builds no program and times nothing."""

from functools import partial

from families.elementwise import add_relu, math_function, swiglu, transpose
from families.imported import literal_convolution, reshaped_matmul
from families.products import (
    batched_matmul,
    dense,
    gemv,
    int8_matmul,
    matmul,
    quantized_dense,
    quantized_weights,
)
from families.reductions import argmax, attention, group_norm, layer_norm, rms_norm, softmax, total
from families.windows import convolution, pooling
from nests import Size

rows, length, batch = (partial(Size, name) for name in ("rows", "length", "batch"))

SUITE = [
    # Products of two arguments, which each side packs inside the call.
    matmul(1024, 1024, 1024),
    matmul(256, 256, 256),
    matmul(16, 2048, 2048),
    matmul(4096, 64, 512),
    matmul(997, 1013, 1009),
    matmul(1024, 1024, 1024, "NT"),
    matmul(1024, 1024, 1024, "TN"),
    gemv(4096, 4096),
    gemv(4096, 4096, transposed=True),
    dense(256, 1024, 768, "bias, relu", is_constant=False),
    batched_matmul(32, 128, 128, 64),
    batched_matmul(12, length(197), length(197), 64, transposed=True),  # ViT's scores
    batched_matmul(12, length(40), 32, length(40)),  # MiniLM's values
    # Dense layers with constant weights.
    dense(rows(1), 1536, 384, "bias, GELU"),  # MiniLM
    dense(rows(9), 1536, 384, "bias, GELU"),
    dense(rows(32), 384, 1536, "bias, residual"),
    dense(128, 3072, 768, "bias, GELU"),  # BERT
    dense(rows(128), 768, 768, "bias, residual"),
    dense(1, 2304, 768, "bias", layout="NN"),  # GPT-2
    dense(rows(32), 3072, 768, "bias, tanh GELU", layout="NN"),
    dense(9, 1536, 576, "SiLU"),  # SmolLM
    dense(197, 768, 3072, "bias, residual"),  # ViT
    dense(rows(1500), 384, 384, "bias"),  # Whisper
    reshaped_matmul(batch(4), length(24), 384, 384),  # MiniLM
    # Narrow types.
    int8_matmul(1024, 1024, 1024),
    quantized_dense(128, 768, 768, "int8"),  # BERT
    quantized_dense(rows(32), 3072, 768, "uint8"),
    matmul(1024, 1024, 1024, dtype="bfloat16"),
    dense(rows(9), 2048, 2048, dtype="bfloat16"),  # Llama 3.2 1B
    matmul(512, 512, 512, dtype="float16"),
    dense(1, 2048, 2048, dtype="float16"),
    quantized_weights(1, 4096, 4096, bits=4, group=32),  # Llama 2 7B
    quantized_weights(1, 2048, 2048, bits=8),
    # Convolutions and pooling, from ResNet unless a comment says otherwise.
    convolution(1, 64, 56, 64, 3, is_constant=False),
    convolution(1, 256, 14, 256, 3, is_constant=False),
    convolution(1, 64, 56, 256, 1, is_constant=False),
    convolution(1, 128, 56, 128, 3, groups=128, is_constant=False),
    convolution(1, 3, 224, 64, 7, 2, "bias, relu"),
    convolution(batch(1), 64, 56, 128, 3, 2, "bias, relu"),
    convolution(1, 512, 7, 512, 3, 1, "bias, residual, relu"),
    convolution(1, 256, 56, 512, 1, 2, "bias"),
    convolution(batch(2), 128, 28, 128, 3, 1, "bias, relu", layout="NHWC"),
    convolution(1, 256, 28, 256, 3, 1, "bias, relu", groups=32),  # ResNeXt
    convolution(1, 96, 112, 96, 3, 2, "bias, relu6", groups=96),  # MobileNetV2
    convolution(1, 80, length(3000), 384, 3, 1, "bias, GELU", layout="NCW"),  # Whisper
    convolution(1, 3, 224, 768, 16, 16, "bias", pad=0),  # ViT's patches
    literal_convolution(128, 28, 128, 3),
    pooling("max", 1, 64, 112, 3, 2, pad=1),
    pooling("average", batch(8), 2048, 7, 7, 1),
    # Reductions.
    softmax(4096, 1024),
    softmax(rows(1), 50257),  # GPT-2's logits
    layer_norm(4096, 1024),
    layer_norm(rows(9), 384),  # MiniLM
    rms_norm(rows(128), 576),  # SmolLM
    group_norm(1, 256, 56, 32),  # ResNet with group norm
    attention(1, 12, 512, 64),
    attention(1, 12, length(1), 32),  # MiniLM
    attention(1, 12, length(128), 64, is_causal=True),  # GPT-2
    attention(1, 6, 1, 64, keys=length(1500)),  # Whisper's decoder
    argmax((rows(4), 50257), 1),  # GPT-2's logits
    total((2048, 768), 1),
    total((rows(512), 768), 0),  # BERT's pooling
    # Element-wise work.
    transpose((3072, 768), (1, 0)),
    transpose((1, length(197), 12, 64), (0, 2, 1, 3)),  # ViT's heads
    swiglu(rows(128), 1536),  # SmolLM
    add_relu(1, 256, 56, 56),  # ResNet
    math_function("atan", 512, 1024),
]
