"""Plain, storable facts about a dispatch, found from its structure and never from a name."""
