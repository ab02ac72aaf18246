"""Files that a patch adds to the user's project. whyidle only reads them."""
