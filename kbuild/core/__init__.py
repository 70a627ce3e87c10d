"""Plain data and pure logic that every stage shares. It imports nothing else of kbuild."""
