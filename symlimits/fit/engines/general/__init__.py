"""The engine that runs the derived E-step of `derive/posterior`, for any network."""
