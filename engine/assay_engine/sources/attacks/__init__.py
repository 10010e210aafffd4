"""Simulated attacks on sources."""
