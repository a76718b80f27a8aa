"""The way from PyTorch to the compiler, which reads only .pt2 files."""
