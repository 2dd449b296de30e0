"""The loops over pixels. Each module's `run` returns one small array of counts or sums, and documents it.

Importing a module compiles it. Inner loops run over slices from index 0 and cast to narrow types: Numba otherwise
checks every index for being negative and widens every integer to 64 bits, and the loop does not vectorise.
"""
