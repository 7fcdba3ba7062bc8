"""Denoising shots and rebuilding failed tubes."""
