"""Redis: fakeredis holds the state, behind the real protocol."""
