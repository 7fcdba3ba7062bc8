"""This package denoises shots and rebuilds failed tubes."""
