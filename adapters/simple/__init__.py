"""Bases for an adapter that only moves bytes. They add formats, settings, deadlines and the keeping of places."""

from postline.adapters.simple.parcels import Parcel
from postline.adapters.simple.sink import SimpleSink
from postline.adapters.simple.source import SimpleSource

__all__ = ["Parcel", "SimpleSink", "SimpleSource"]
