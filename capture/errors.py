class CaptureError(Exception):
    """Recording cannot go on. The message gives the cause and the way out."""
