import torch


def ball_points(count, dim, c, seed):
    """Float64 points up to 70% of the way to the boundary, and no further out than 0.7."""
    generator = torch.Generator().manual_seed(seed)
    directions = torch.randn(count, dim, generator=generator, dtype=torch.float64)
    radii = 0.7 * torch.rand(count, 1, generator=generator, dtype=torch.float64)
    return directions / directions.norm(dim=1, keepdim=True) * radii / max(c, 1) ** 0.5
