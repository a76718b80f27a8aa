"""Compares a listing in the docs, which has "..." for what it leaves out, with real output."""


def missing_part(listing, text):
    """The first part between the ellipses that `text` lacks, in that order."""
    rest = " ".join(text.split())
    for part in (" ".join(part.split()) for part in listing.split("...")):
        if part not in rest:
            return part
        rest = rest[rest.index(part) + len(part) :]
    return None
