"""The drawings that belong to one chapter, in a file for each. All are called as ``ct.plot.name``."""
