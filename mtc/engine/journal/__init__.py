"""The restart log: committed results on disk, found again by what they were computed from."""

from mtc.engine.journal.fingerprints import fingerprint
from mtc.engine.journal.journal import Journal

__all__ = ["Journal", "fingerprint"]
