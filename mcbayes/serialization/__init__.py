"""Explicit schemas, the codec that applies them, and atomic file writes. No domain classes."""
