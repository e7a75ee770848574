"""`insitu chat`: text from a causal model of Transformers.

| Module | Gives |
|---|---|
| `decoder` | The model as one program, whose state is its key-value cache |
| `loading` | A decoder and its tokenizer, by their name or from a folder |
| `conversation` | Greedy generation in Python |
| `building` | A C program that gives the same tokens |
"""

from typing import Any

from ..importers import import_extra


def import_frameworks() -> tuple[Any, Any]:
    """PyTorch and Transformers."""
    user, remedy = "insitu chat", "pip install 'insitu[chat]'"
    return import_extra("torch", user, remedy), import_extra("transformers", user, remedy)
