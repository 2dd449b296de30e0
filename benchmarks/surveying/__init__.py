"""The parts of benchmarks/survey.py: inputs, cached models, one way to time, and a module for each group of rows."""
