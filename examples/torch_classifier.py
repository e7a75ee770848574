"""Compiles a convolutional network with `insitu.from_torch`. Needs torch.

python examples/torch_classifier.py
"""

import torch
from torch import nn

import insitu

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(16 * 16 * 16, 10),
).eval()

classify = insitu.from_torch(model, torch.zeros(4, 3, 32, 32))

images = torch.randn(4, 3, 32, 32)
logits = classify(images)
torch.testing.assert_close(logits, model(images))
print(f"classes {logits.argmax(1).tolist()}, the same as eager PyTorch's")
print(f"an arena of {classify.program.arena_bytes} bytes")
