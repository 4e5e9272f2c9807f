"""Explains gradients: findings, explanations and pictures."""
