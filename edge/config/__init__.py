"""The station file: one module for each of its sections. Nothing here imports NumPy or a back end."""

from edge.config.fields import Address
from edge.config.reading import load_station, read_toml, state_dir_of
from edge.config.station import Access, Station

__all__ = ["Access", "Address", "Station", "load_station", "read_toml", "state_dir_of"]
