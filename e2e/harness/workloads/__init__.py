"""What tests do to a mount: readers, writers and kills."""
