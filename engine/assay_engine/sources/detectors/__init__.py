"""Tests of one source against a pool of others."""
