"""Batched histograms of integer bin indices, in operators that ONNX supports."""

import torch


def look_up_bins(table: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return `table[values]`; this form is faster on a CPU."""
    return table.index_select(0, values.flatten()).view_as(values)


def count_bins(bins: torch.Tensor, bin_count: int) -> torch.Tensor:
    """Count the occurrences of each bin index.

    Args:
        bins: (N, rows, values) bin indices.
        bin_count: the number of bins.

    Returns:
        (N, rows, bin_count) counts.
    """
    empty = torch.zeros(bins.shape[0], bins.shape[1], bin_count, device=bins.device)
    return empty.scatter_add_(2, bins.long(), empty.new_ones(1).expand(bins.shape))


def compute_bin_fractions(bins: torch.Tensor, bin_count: int) -> torch.Tensor:
    """Return `count_bins(bins, bin_count)`, normalized so that each row sums to 1."""
    return count_bins(bins, bin_count) / bins.shape[2]
