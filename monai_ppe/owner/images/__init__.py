"""Preprocessing before encryption: image readers, text detection and letterboxing."""
