"""Errors of a narrow number format: ranking nodes, and choosing those to exempt."""
