//! Tortie's command line.

fn main() {}
