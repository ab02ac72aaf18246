"""What a program can add by hand: named ranges and step marks."""
