"""F and its bounds as explicit functions of q's arguments, which any backend can run."""
