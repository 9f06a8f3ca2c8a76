"""Data frames in, Altair charts out. No statistics; the only importer of Altair."""
