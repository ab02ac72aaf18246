"""The capture folder, and the facts about the machine that go into it."""
