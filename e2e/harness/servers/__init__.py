"""Origins and other servers, real and fake, that tests start."""
