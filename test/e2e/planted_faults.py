"""Faults that a check of a model's output must notice, planted in PyTorch."""

import torch

from gpu_errors import error_of


@torch.no_grad()
def errors_of_faults(module, inputs, other_inputs):
    """How far each fault takes the output, by its name. Of several inputs, the last is a mask."""
    expected = module(*inputs)
    errors = {"another input": error_of(module(*other_inputs), expected)}
    if len(inputs) > 1:
        unmasked = module(*inputs[:-1], torch.ones_like(inputs[-1]))
        errors["the mask is ignored"] = error_of(unmasked, expected)
    for name, weight in module.named_parameters():
        if weight.ndim > 1:
            kept = weight.clone()
            weight.zero_()
            errors[f"{name} is zeros"] = error_of(module(*inputs), expected)
            weight.copy_(kept)
    return errors


def unnoticed(errors, tolerance):
    """With room to spare, as rounding may hide part of a fault."""
    return {fault: error for fault, error in errors.items() if error < 2 * tolerance}
