"""From records and a specification to a likelihood in Rust. Nothing here fits anything."""
