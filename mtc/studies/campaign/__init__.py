"""`mtc.campaign`: which variant of a kernel does the most correct work between failures."""
