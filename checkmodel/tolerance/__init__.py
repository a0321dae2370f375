"""Deciding whether outputs agree, and measuring how far they are apart."""
