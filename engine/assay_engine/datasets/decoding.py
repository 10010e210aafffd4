"""Bytes of unknown encoding to text."""

import charset_normalizer


def decoded(content: bytes, encodings: list[str]) -> charset_normalizer.CharsetMatch | None:
    """None if the content is text in none of the encodings."""
    # Tables and file names are not prose, so the library is to judge what decodes, and not how it reads.
    return charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=100, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
