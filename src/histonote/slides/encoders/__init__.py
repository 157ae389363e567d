"""Frozen encoders: RGB tiles in, one row of features a tile out.

`find_encoder` turns what the user typed into `EncoderFiles`, and `load_encoder` makes that an
`Encoder`. The default encoder on a CPU needs no torch, whose import alone takes seconds.
"""

from histonote.slides.encoders.catalogue import Encoder
from histonote.slides.encoders.load import load_encoder
from histonote.slides.encoders.resolve import EncoderFiles, find_encoder

__all__ = ["Encoder", "EncoderFiles", "find_encoder", "load_encoder"]
