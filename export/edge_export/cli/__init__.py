"""The workstation's commands. They import PyTorch only when they run."""
