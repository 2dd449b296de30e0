"""Our implementation of YOLOv5's layers: pickled modules in, a graph of elementary operations out."""
