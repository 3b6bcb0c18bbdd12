//! The eventfan command.

fn main() {}
