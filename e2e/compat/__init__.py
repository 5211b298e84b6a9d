"""Tests that today's build is compatible with commit c08ba6e, version 1 of every format."""
