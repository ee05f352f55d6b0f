"""ModelNet40, its protocol, and procedural shapes that stand in for it."""
